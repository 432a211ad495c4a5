"""The `dacbert` command of the jobs under real Slurm, which dawdles where the test wants it stopped."""

import os
import sys
import time
from pathlib import Path

import spacy
from transformers import Trainer

from dacbert.cli import main

PLACES = os.environ["DAWDLE_IN"].split()  # one for each start of the job
START = int(os.environ.get("SLURM_RESTART_COUNT", 0))


def dawdling(function, place, seconds):
    def slow(*args, **kwargs):
        if PLACES[START : START + 1] == [place]:
            Path(os.environ["MARKS"], place).touch()
            time.sleep(seconds)
        return function(*args, **kwargs)

    return slow


if __name__ == "__main__":
    spacy.load = dawdling(spacy.load, "preparation", 600)
    Trainer.training_step = dawdling(Trainer.training_step, "training", 5)
    dawdling(lambda: None, "start-up", 600)()
    main(sys.argv[1:])
    dawdling(lambda: None, "exit", 600)()
