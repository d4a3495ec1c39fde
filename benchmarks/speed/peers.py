"""The rows that compare the job with RecTools' SASRec and with torch-rechub."""

from benchmarks.speed.bench import Row

GOAL, WHOLE_GOAL = 0.65, 0.66


def against_sasrec(bench):
    peer = bench.peer("sasrec", bench.data / "ml-1m/ratings.dat", GOAL)
    theirs = f"{peer['seconds']:.0f} s ({peer['hit_at_100']:.3f}, {peer['epochs']} epochs)"
    # Like the peer, the job gets the fewest epochs that reach the goal.
    for epochs in range(1, 5):
        short = bench.on_movielens("evaluate", "movielens-1m", f"train.epochs={epochs}")
        if short["metrics"]["hit_at_100"] >= GOAL:
            break
    for work, ours, seconds, goal, target in (
        (f"Training to Hit@100 {GOAL} on ML-1M", short, short["seconds"]["train"], GOAL, 20),
        (
            "The whole ML-1M command",
            whole := bench.on_movielens("run", "movielens-1m"),
            whole["wall_seconds"],
            WHOLE_GOAL,
            6,
        ),
    ):
        hit = ours["metrics"]["hit_at_100"]
        measured = f"{seconds:.0f} s ({hit:.3f}); SASRec's training {theirs}"
        yield Row(work, measured, peer["seconds"] / seconds if hit >= goal else 0, target)


def against_rechub(bench):
    peer = bench.peer("rechub", bench.data / "ml-1m")
    ours = bench.on_movielens("train", "movielens-1m-classic", "train.epochs=1")
    theirs = peer["prepare"] + peer["epoch"]
    measured = f"{ours['wall_seconds']:.0f} s; torch-rechub {peer['prepare']:.0f} + {peer['epoch']:.0f} s"
    yield Row("The classic recipe: prepare and one epoch", measured, theirs / ours["wall_seconds"], 4)

    large = bench.job("prepare", bench.log(25))
    rate, their_rate = large["counts"]["events"] / large["wall_seconds"], peer["events"] / peer["prepare"]
    measured = f"{rate:,.0f} events/s ({large['wall_seconds']:.0f} s); torch-rechub {their_rate:,.0f} on ML-1M"
    yield Row("Preparing 25M events", measured, rate / their_rate, 20)
