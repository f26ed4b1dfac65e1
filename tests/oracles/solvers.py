"""Writes where diffusers' schedulers take a toy model, and their cosine schedule.

diffusers works in variance-preserving units, x = z / sqrt(1 + sigma^2). Each scheduler is given
betas whose noise levels are exactly the ones under test.
"""

import json
from pathlib import Path

import torch
from diffusers import DDIMScheduler, DDPMScheduler, DPMSolverMultistepScheduler

FIXTURES = Path(__file__).parent.parent / "fixtures"
WIDTH = 4
# Sampler, rows, noise levels. Uneven steps exercise the second-order term.
RUNS = [
    ("dpm-solver++", 3, [40.0, 27.4, 18.7, 12.8, 8.8, 6.0]),
    ("ddim", 2, [40.0, 10.0, 3.0, 1.0]),
    ("ddpm", 4, [20.0, 9.0, 5.0, 2.0, 0.5]),
    ("dpm-solver++", 1, [80.0, 20.0, 15.0, 4.0, 3.0, 1.0, 0.6, 0.1]),
    ("dpm-solver++", 2, [40.0, 6.0]),
]


def model(z: torch.Tensor, sigma: float) -> torch.Tensor:
    return torch.sin(z / (1 + sigma)) * 2 + z / (2 + sigma)


def run(sampler: str, rows: int, sigmas: list[float], seed: int) -> dict[str, object]:
    # Time 0 is an unused level below the last, because DPM-Solver's spacing leaves it out.
    shares = 1 / (1 + torch.tensor([0.01, *reversed(sigmas)], dtype=torch.float64) ** 2)
    betas = 1 - shares / torch.cat([torch.ones(1), shares[:-1]])
    common = {"num_train_timesteps": len(betas), "trained_betas": betas.tolist(), "prediction_type": "sample"}
    if sampler == "dpm-solver++":
        scheduler = DPMSolverMultistepScheduler(**common, solver_order=2, lower_order_final=False)
        scheduler.set_timesteps(len(sigmas))
    else:
        scheduler = (DDIMScheduler if sampler == "ddim" else DDPMScheduler)(**common, clip_sample=False)
        scheduler.set_timesteps(len(betas))
    assert scheduler.timesteps[: len(sigmas)].tolist() == list(range(len(sigmas), 0, -1))

    start = torch.randn(rows, WIDTH, generator=torch.Generator().manual_seed(seed)) * sigmas[0]
    generator, replay = (torch.Generator().manual_seed(100 + seed) for _ in range(2))
    x, noise = start / (1 + sigmas[0] ** 2) ** 0.5, []
    for time, sigma in zip(scheduler.timesteps, sigmas):
        z0 = model(x * (1 + sigma**2) ** 0.5, sigma)
        x = scheduler.step(z0, time, x, generator=generator).prev_sample
        if sampler == "ddpm":
            noise.append(torch.randn(rows, WIDTH, generator=replay).flatten().tolist())
    flat = {"start": start.flatten().tolist(), "result": z0.flatten().tolist()}
    return {"sampler": sampler, "sigmas": sigmas, "noise": noise, **flat}


shares = DDPMScheduler(beta_schedule="squaredcos_cap_v2").alphas_cumprod.double()
cosine = [(time, ((1 - shares[time]) / shares[time]).sqrt().item()) for time in (39, 250, 500, 900, 998, 999)]
fixture = {"runs": [run(*settings, seed) for seed, settings in enumerate(RUNS)], "cosine": cosine}
(FIXTURES / "solvers.json").write_text(json.dumps(fixture) + "\n")
