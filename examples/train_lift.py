"""lift.yaml's stages from Python. It writes to runs/lift-python, and downloads nothing."""

from pathlib import Path
from typing import Any

import espalier
from lift import Lift

out = Path("runs/lift-python")
brief: dict[str, Any] = {"strategy": "act", "system": "", "window": 0, "max_turns": 12}
play: dict[str, Any] = {"env": Lift, "max_new_tokens": 4, "python": {"workers": 4}, **brief}
new, weak = out / "new", out / "weak.jsonl"

espalier.command("init", env=Lift, dim=64, layers=2, heads=4, out=new, **brief)
espalier.command("collect", expert=True, noise=0.6, episodes=3000, out=weak, **play)
clone = espalier.train(
    method="sft", model=new, data=weak, lora_rank=0, lr=3e-3, out=out / "clone", **brief
)
agent = espalier.train(
    method="grpo", model=clone, lora_rank=0, lr=6e-4, steps=60, out=out / "agent", **play
)
for run in (clone, agent):
    print(run.folder.name, espalier.evaluate(model=run, episodes=300, temperature=1, **play))
