"""A month of daily updates and alarms for 300 pumps, from Parquet files, with a restart from the saved state midway.

Each pump has its own model of how its four channels move together. On day 20 the bearing of one pump starts to run hot,
by less than its temperature varies in a normal day. A third plant opens on day 10, and some readings are lost.
"""

import tempfile
from pathlib import Path

import karhunen as kl
import numpy as np
import pandas as pd

CHANNELS, KEYS = ["flow", "pressure", "current", "heat"], ["plant", "pump"]
PLANTS, PUMPS, READINGS = ["north", "south", "west"], 100, 48
FAULTY, FAULT_DAY, OPENING_DAY, RESTART_DAY = ("south", 17), 20, 10, 15
# Yesterday's rows weigh this much beside today's, so the models follow slow drifts.
MEMORY = 0.95


def write_days(folder):
    """Simulate the plants, with a file for each day."""
    rng = np.random.default_rng(0)
    pumps = pd.MultiIndex.from_product([PLANTS, range(PUMPS)], names=KEYS).to_frame(index=False)
    levels, gains = rng.uniform(20, 80, (len(pumps), 4)), rng.uniform(2, 4, (len(pumps), 4))
    for day in range(1, 31):
        running = pumps.index[(pumps.plant != "west") | (day >= OPENING_DAY)].repeat(READINGS)
        load = rng.standard_normal((len(running), 1))
        values = levels[running] + load * gains[running] + 0.2 * rng.standard_normal((len(running), 4))
        values[rng.random(values.shape) < 1e-4] = np.nan
        table = pumps.loc[running].reset_index(drop=True).join(pd.DataFrame(values, columns=CHANNELS))
        if day >= FAULT_DAY:
            table.loc[(table.plant == FAULTY[0]) & (table.pump == FAULTY[1]), "heat"] += 1.8
        table.to_parquet(folder / f"day-{day:02}.parquet")


def run(folder, days):
    """Judge each day by the models of the days before, and then learn from it. Returns the pumps that raised alarms."""
    state, alarmed = folder / "state.npz", set()
    groups = kl.load(state, kl.GroupMoments) if state.exists() else kl.GroupMoments()
    for day in days:
        table = pd.read_parquet(folder / f"day-{day:02}.parquet")
        if len(groups):
            found = kl.stats.monitor(groups.fit(1, errors="mark"), table, alpha=1e-4, missing="fit", errors="mark")
            if not found.ok.all():
                print(f"day {day}: {np.count_nonzero(~found.ok):,} readings have no model yet")
            # A single reading can be chance. A pump raises an alarm when a quarter of its readings are flagged.
            raised = table.assign(flagged=found.flagged).groupby(KEYS).flagged.transform("mean") > 0.25
            for pump, rows in table[raised].groupby(KEYS):
                channel = CHANNELS[found.q_contributions[rows.index].sum(axis=0).argmax()]
                print(f"day {day}: alarm at {pump[0]} pump {pump[1]}, mostly from {channel}")
                alarmed.add(pump)
            # The models must not learn a fault.
            table = table[~raised]
        groups.decay(MEMORY).update(table, KEYS, missing="drop")
        groups.save(state)
    return alarmed


with tempfile.TemporaryDirectory() as name:
    write_days(Path(name))
    before = run(Path(name), range(1, RESTART_DAY))
    print(f"day {RESTART_DAY}: restarting from the saved state")
    after = run(Path(name), range(RESTART_DAY, 31))
assert (before, after) == (set(), {FAULTY})
