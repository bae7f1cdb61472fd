"""Restarts. CleanRL's DQN: the target network, the environment and the buffer are not kept."""

import random

import numpy as np
import torch
from common import error, net


class Env:
    def reset(self, seed):
        self.rng, self.position = np.random.default_rng(seed), 0.0
        return self.position

    def step(self, action):
        self.position = float(np.clip(self.position + action + self.rng.normal(0, 0.1), -3, 3))
        return self.position, np.sin(self.position)


def train(params, trial):
    env, buffer = Env(), []
    q_network, target_network = net(), net().eval()
    target_network.load_state_dict(q_network.state_dict())
    optimizer = torch.optim.Adam(q_network.parameters(), params["lr"])
    trial.keep(q_network=q_network, optimizer=optimizer)
    obs = env.reset(trial.seed)
    for epoch in trial.epochs():
        for global_step in range((epoch - 1) * 10, epoch * 10):
            next_obs, reward = env.step(random.choice([-0.5, 0.5]))
            buffer.append((obs, reward, next_obs))
            obs = next_obs
            if global_step > 4:
                s, r, s2 = torch.tensor(random.sample(buffer, 4), dtype=torch.float32).split(1, 1)
                with torch.no_grad():
                    td_target = r + 0.5 * target_network(s2)
                loss = (q_network.train()(s) - td_target).square().mean()
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            if global_step % 25 == 0:
                target_network.load_state_dict(q_network.state_dict())
        trial.report({"score": error(q_network, params)})
