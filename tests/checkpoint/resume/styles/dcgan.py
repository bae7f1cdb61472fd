"""Restarts. The DCGAN tutorial: two optimizers, fixed noise, and lists that are only plotted."""

import torch
from common import batches, error, net


def train(params, trial):
    generator, critic = net(), net()
    optimizer_g = torch.optim.Adam(generator.parameters(), params["lr"], betas=(0.5, 0.999))
    optimizer_d = torch.optim.Adam(critic.parameters(), params["lr"], betas=(0.5, 0.999))
    criterion, fixed_noise = torch.nn.BCEWithLogitsLoss(), torch.randn(8, 1)
    trial.keep(generator=generator, critic=critic, optimizer_g=optimizer_g, optimizer_d=optimizer_d)
    img_list, g_losses, iters = [], [], 0
    for _ in trial.epochs():
        generator.train()
        for real in batches():
            critic.zero_grad()
            label = torch.ones(len(real), 1)
            criterion(critic(real), label).backward()
            fake = generator(torch.randn(len(real), 1))
            criterion(critic(fake.detach()), label.fill_(0)).backward()
            optimizer_d.step()
            generator.zero_grad()
            err_g = criterion(critic(fake), label.fill_(1))
            err_g.backward()
            optimizer_g.step()
            g_losses.append(err_g.item())
            if iters % 5 == 0:
                print(f"Loss_G: {err_g.item():.4f}")
            iters += 1
        with torch.no_grad():
            img_list.append(generator.eval()(fixed_noise))
        trial.report({"score": error(generator, params)})
