"""A training script that knows nothing of convtune. It prints a hash of what it has learnt."""

import hashlib
import sys

import torch

device = sys.argv[1]
torch.manual_seed(0)
torch.backends.cudnn.deterministic = True
net = torch.nn.Sequential(torch.nn.Conv2d(4, 8, 3), torch.nn.Conv2d(8, 8, 3, groups=8)).to(device)
for _ in range(12):
    net.zero_grad()
    net(torch.randn(4, 4, 10, 10, device=device)).square().mean().backward()
    for parameter in net.parameters():
        parameter.data -= 0.1 * parameter.grad
learnt = torch.nn.utils.parameters_to_vector(net.parameters()).detach().cpu()
print(hashlib.sha256(learnt.numpy().tobytes()).hexdigest())
