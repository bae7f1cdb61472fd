"""In CleanRL's style: one file, a line and a scalar for each episode, and the model saved at the end."""

import argparse
import time

import torch
from torch import nn
from torch.distributions import Categorical
from torch.utils.tensorboard import SummaryWriter

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--total-timesteps", type=int, default=500_000)
parser.add_argument("--learning-rate", type=float, default=2.5e-4)
parser.add_argument("--num-steps", type=int, default=128)
parser.add_argument("--save-model", action="store_true")
args = parser.parse_args()
run_name = f"Balance-v0__ppo__{args.seed}__{int(time.time())}"
writer = SummaryWriter(f"runs/{run_name}")
writer.add_text("hyperparameters", str(vars(args)))
torch.manual_seed(args.seed)

# A point drifts away from 0, and the episode lasts for as long as the agent keeps it near.
agent = nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 3))
optimizer = torch.optim.Adam(agent.parameters(), lr=args.learning_rate)
position, length, global_step = torch.zeros(1), 0, 0
for _ in range(args.total_timesteps // args.num_steps):
    steps = []
    for _ in range(args.num_steps):
        global_step, length = global_step + 1, length + 1
        with torch.no_grad():
            policy = Categorical(logits=agent(position)[:2])
        action, before = policy.sample(), position
        position = 1.1 * position + 0.4 * (action - 0.5)
        steps.append((before, action, policy.log_prob(action), before.abs()[0] - position.abs()[0]))
        if position.abs() > 1 or length == 50:
            print(f"global_step={global_step}, episodic_return={length}")
            writer.add_scalar("charts/episodic_return", length, global_step)
            writer.add_scalar("charts/episodic_length", length, global_step)
            position, length = torch.zeros(1), 0
    states, actions, log_probs, rewards = map(torch.stack, zip(*steps, strict=True))
    for _ in range(4):
        output = agent(states)
        advantages = rewards - output[:, 2].detach()
        ratio = (Categorical(logits=output[:, :2]).log_prob(actions) - log_probs).exp()
        policy_loss = -torch.min(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages).mean()
        optimizer.zero_grad()
        (policy_loss + (output[:, 2] - rewards).square().mean()).backward()
        optimizer.step()
    writer.add_scalar("losses/policy_loss", policy_loss.item(), global_step)

if args.save_model:
    torch.save(agent.state_dict(), f"runs/{run_name}/ppo.cleanrl_model")
writer.close()
