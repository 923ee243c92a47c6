"""Each batch-axis norm as its paper states it, in float64, with autograd for every exact gradient."""

import torch


class Reference:
    def __init__(
        self,
        name,
        weight,
        bias,
        groups=0,
        eps=1e-5,
        warmup=0,
        alpha_fwd=0.9,
        alpha_bwd=0.9,
        backward="released",
        momentum=0.05,
        penalty="l1_variance",
        mean_weight=0.1,
        spread_weight=0.01,
        window=4,
        alpha=0.9,
    ):
        vars(self).update(locals())
        self.weight, self.bias = weight.detach().double(), bias.detach().double()
        self.mean, self.nu = torch.zeros(2, len(weight), dtype=torch.float64)
        self.var, self.power = torch.ones(2, len(weight), dtype=torch.float64)
        self.t, self.qs, self.hs, self.r = 0, [], [], 1

    def layer_scale(self, x):
        if not self.groups:
            return x
        return torch.cat([p / (p.square().mean(1, keepdim=True) + self.eps).sqrt() for p in x.chunk(self.groups, 1)], 1)

    def evaluate(self, x):
        u = self.layer_scale(x.double())
        if self.name in ("bn", "rbn"):
            return self.weight * (u - self.mean) / (self.var + self.eps).sqrt() + self.bias
        if self.name == "layer_scale":
            return self.weight * u + self.bias
        return self.weight * u / (self.power + self.eps).sqrt() + self.bias

    def update(self, x, dy):
        """x and dy hold the real tokens only. Returns y, dx, dweight and dbias."""
        x, dy = x.detach().double().requires_grad_(), dy.double()
        self.t += 1
        u, g = self.layer_scale(x), self.weight * dy
        rules = {
            "bn": self.centred,
            "rbn": self.centred,
            "un": self.unified,
            "layer_scale": lambda u, g: (u, (g * u).sum()),
        }
        z, objective = rules.get(self.name, self.uncentred)(u, g)
        (dx,) = torch.autograd.grad(objective, x)
        z = z.detach()
        return self.weight * z + self.bias, dx, self.r * (dy * z).sum(0), dy.sum(0)

    def centred(self, u, g):
        mean, var = u.mean(0), u.var(0, correction=0)
        z = (u - mean) / (var + self.eps).sqrt()
        self.mean = ((1 - self.momentum) * self.mean + self.momentum * mean).detach()
        self.var = ((1 - self.momentum) * self.var + self.momentum * var).detach()
        if self.penalty == "l1_variance":
            spread = (var - self.var).abs().sum()
        else:
            spread = ((var + self.eps).sqrt() - (self.var + self.eps).sqrt()).square().sum()
        self.last_penalty = self.mean_weight * (mean - self.mean).square().sum() + self.spread_weight * spread
        return z, (g * z).sum() + (self.last_penalty if self.name == "rbn" else 0)

    def unified(self, u, g):
        on = self.t > self.window and self.t >= self.warmup
        self.qs.append(u.detach().square().mean(0))
        v = torch.stack(self.qs[-self.window :]).prod(0) ** (1 / self.window) if on else self.qs[-1]
        s = (v + self.eps) ** -0.5
        z = s * u.detach()
        if self.t > max(1000, self.warmup):
            self.r = ((v + self.eps) / (self.power + self.eps)).sqrt().clamp(0.2, 5)
        self.hs.append(self.r * (g * z).mean(0))
        h = torch.stack(self.hs[-self.window :]).mean(0) if on else self.hs[-1]
        self.nu = self.alpha * self.nu + (1 - self.alpha) * h
        self.power = self.alpha * self.power + (1 - self.alpha) * v
        return z, (s * (self.r * g - self.nu * z) * u).sum()

    def uncentred(self, u, g):
        q = u.square().mean(0)
        own = (q + self.eps).sqrt()
        denominator = own if self.name == "pn_v" or self.t <= self.warmup else (self.power + self.eps).sqrt()
        z = u / denominator
        objective = (g * z).sum()
        if self.name == "pn":
            du = (g - self.nu * z) / (denominator if self.backward == "paper" else own)
            objective = (du.detach() * u).sum()
            if self.backward != "none":
                step = (1 / (z * z).mean(0)).clamp(max=1 - self.alpha_bwd)
                self.nu = (self.nu + step * ((g * z).mean(0) - self.nu * (z * z).mean(0))).detach()
        if self.t < self.warmup:
            self.power = self.power + (q - self.power) / self.t
        self.power = (self.alpha_fwd * self.power + (1 - self.alpha_fwd) * q).detach()
        return z, objective
