"""Trains world models, and prints the tables that compare their parts. Finished runs are kept."""

import argparse
import json
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import commands
import world_probe
from commands import row

ROOT = Path(__file__).resolve().parent.parent
LOSSES = ["infonce", "covariance", "dynamics", "consistency", "policy_value", "diversity"]
LOSSES += ["thought_value", "exploration", "kl"]
MCTS = "--search.simulations 2000"
BEAM = "--search.algorithm beam --search.passes 1000"
POLICY = "--search.simulations 0"
SEARCHES = {
    "MCTS": MCTS,
    "MCTS, 50 simulations a move": "",
    "Beam": f"{BEAM} --search.alpha 0.1 --search.beta 0.05",
    "Beam, alpha = beta = 0": f"{BEAM} --search.alpha 0 --search.beta 0",
}
UNSIMULATED = {
    "The policy alone": POLICY,
    "Latent MCTS": "--latent",
    "Latent beam": f"--latent --search.algorithm beam {POLICY} --search.extension 1",
}
VARIANTS = {
    "All on": "",
    **{f"No {loss}": f"--loss.off {loss}" for loss in LOSSES},
    "The card's variance": "--loss.variance card",
    "No solver": "--world.solver-steps 0",
    "Solver only": "--world.solver-steps 100",
}


class Score(NamedTuple):
    """Means over the seeds."""

    by_task: list[float]
    by_seed: list[float]
    steps: float
    calls: float
    milliseconds: float

    def __str__(self) -> str:
        seeds = ", ".join(f"{100 * share:.0f}" for share in self.by_seed)
        return f"{100 * statistics.mean(self.by_task):.1f} ({seeds})"

    def cost(self) -> str:
        return f"{self.steps:.1f} | {self.calls:.1f} | {self.milliseconds:.1f}"

    def gain(self, other: "Score") -> str:
        """With a 95% interval over the tasks."""
        gains = [100 * (a - b) for a, b in zip(self.by_task, other.by_task, strict=True)]
        margin = 2 * statistics.stdev(gains) / len(gains) ** 0.5
        return f"{statistics.mean(gains):+.1f} ± {margin:.1f}"


class Lab:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.table = args, args.data / "game24" / "24.csv"
        self.game = f"game24:{self.table}"

    def run(self, *words: object) -> str:
        return commands.run(self.args.program, *words, "--threads", self.args.threads).stdout

    def train(self, name: str, env: str, flags: str) -> list[Path]:
        runs = [self.args.out / f"{name}-{seed}" for seed in self.args.seeds]
        for seed, run in zip(self.args.seeds, runs, strict=True):
            words = ["--env", env, "--seed", seed, "--out", run, "--resume", "--save-every", 0]
            self.run("train", "--method", "world-model", *words, *flags.split())
        return runs

    def play(self, models: list[Path] | None, env: str, flags: str) -> Score:
        wins, costs = [], []
        for i, seed in enumerate(self.args.seeds):
            path = self.args.out / "episodes.jsonl"
            words = ["--env", env, "--split", self.args.split, "--seed", seed, "--out", path]
            words += ["--world-model", models[i]] if models else []
            result = json.loads(self.run("eval", *words, "--json", *flags.split()))
            wins.append([json.loads(line)["success"] for line in path.read_text().splitlines()])
            cost = result["cost"]
            steps = cost["turns"] + cost.get("simulated_steps", 0)
            spent = [steps, cost.get("evaluations", 0), 1000 * cost["seconds"]]
            costs.append([each / result["episodes"] for each in spent])
        by_task = [statistics.mean(task) for task in zip(*wins, strict=True)]
        means = [statistics.mean(column) for column in zip(*costs, strict=True)]
        return Score(by_task, [statistics.mean(seed) for seed in wins], *means)

    def dynamics(self, runs: list[Path], moves: int, column: int = 0) -> str:
        hands = world_probe.puzzles(self.table, self.args.split)
        networks = [world_probe.Networks(run / "world_model") for run in runs]
        shares = [world_probe.dynamics_accuracy(each, hands, moves)[column] for each in networks]
        return f"{100 * statistics.mean(shares):.1f}"


def probe(lab: Lab, runs: list[Path]) -> None:
    row("Moves", "Dynamics", "Unmoved")
    for moves in (1, 2, 3):
        row(moves, lab.dynamics(runs, moves), lab.dynamics(runs, moves, 1))
    known, met = (
        {
            hand
            for puzzle in world_probe.puzzles(lab.table, split)
            for hand in world_probe.successors(puzzle)
        }
        for split in ("train", lab.args.split)
    )
    row("Three numbers", "States", "Accuracy", "Of always no", "Area under ROC")
    for name, hands in ("Also in training", met & known), ("New", met - known):
        networks = [world_probe.Networks(run / "world_model") for run in runs]
        figures = [world_probe.value_quality(each, sorted(hands)) for each in networks]
        row(name, len(hands), *(f"{statistics.mean(f):.3f}" for f in zip(*figures, strict=True)))


def search(lab: Lab) -> None:
    runs = []
    for seed in lab.args.seeds:
        out = lab.args.out / f"recipe-{seed}"
        sets = [f"--set=data={lab.args.data}", f"--set=split={lab.args.split}"]
        lab.run("run", ROOT / "recipes" / "world-model.yaml", "--out", out, "--seed", seed, *sets)
        runs.append(out / "learn")
    policy = lab.play(runs, lab.game, POLICY)
    row("Search", "Success (by seed)", "Gain over the policy", "Steps", "Calls", "ms")
    for name, flags in UNSIMULATED.items():
        score = lab.play(runs, lab.game, flags)
        row(name, score, score.gain(policy), score.cost())
    for budget in (150, 15):
        limit = f"--search.budget {budget}"
        scores = {name: lab.play(runs, lab.game, f"{limit} {f}") for name, f in SEARCHES.items()}
        scores["Untrained MCTS"] = lab.play(
            None, lab.game, f"{limit} {MCTS} --world-model untrained"
        )
        at_random = f"--expert --noise 1 --strategy best-of-n --attempts {budget // 3}"
        scores["Random games"] = lab.play(None, lab.game, at_random)
        row(f"{budget} steps", "Success (by seed)", "Gain over MCTS", "Steps", "Calls", "ms")
        for name, score in scores.items():
            row(name, score, score.gain(scores["MCTS"]), score.cost())
        print("alpha and beta gain", scores["Beam"].gain(scores["Beam, alpha = beta = 0"]))
    probe(lab, runs)


def compare(lab: Lab, variants: dict[str, str], probes: bool) -> None:
    row("Run", "150 steps", "15 steps", "Gain", "Latent", "Gain", "Dynamics, 1 and 3 moves")
    first: list[Score] = []
    for name, flags in variants.items():
        runs = lab.train("".join(filter(str.isalnum, name)), lab.game, f"--steps 100 {flags}")
        ways = [f"{MCTS} --search.budget 150", f"{MCTS} --search.budget 15", "--latent"]
        wide, tight, latent = (lab.play(runs, lab.game, way) for way in ways)
        first = first or [tight, latent]
        dynamics = ", ".join(lab.dynamics(runs, moves) for moves in (1, 3)) if probes else ""
        row(name, wide, tight, tight.gain(first[0]), latent, latent.gain(first[1]), dynamics)


def planning(lab: Lab) -> None:
    limit = "--search.budget 1000 --search.depth 40"
    row("Domain", "Policy alone", "Breadth first", "MCTS", "Gain over each", "Steps", "Calls", "ms")
    for domain in ("gripper", "blockworld", "barman", "tyreworld"):
        env = f"pddl:{lab.args.data / 'pddl' / domain}"
        flags = "--steps 100 --batch-size 8 --max-turns 40 --world.moves-per-update 8"
        runs = lab.train(domain, env, flags)
        policy, mcts = (lab.play(runs, env, f"{limit} {way}") for way in (POLICY, ""))
        breadth = lab.play(None, env, f"{limit} --strategy mcts --search.algorithm breadth")
        row(
            domain, policy, breadth, mcts, f"{mcts.gain(policy)}, {mcts.gain(breadth)}", mcts.cost()
        )


TABLES: dict[str, Callable[[Lab], None]] = {
    "search": search,
    "losses": lambda lab: compare(lab, VARIANTS, True),
    "encoder": lambda lab: compare(
        lab, {"All on": "", "GPT-2": "--model openai-community/gpt2"}, False
    ),
    "pddl": planning,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=list(TABLES))
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data")
    parser.add_argument("--program", default=ROOT / "build" / "espalier")
    parser.add_argument("--split", default="test", choices=["dev", "test"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--threads", type=int, default=0)
    args = parser.parse_args()
    for name in args.tables:
        TABLES[name](Lab(args))


if __name__ == "__main__":
    main()
