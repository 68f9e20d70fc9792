"""A draft under programs of nested steps that fail, and whose owners die, at random."""

import random

import pytest

from depute.records.drafts import Draft, parse_draft


class Died(Exception):
    pass


def program(chance, depth=0):
    """Texts, and lists that are steps."""
    return [
        program(chance, depth + 1) if depth < 3 and chance.random() < 0.4 else chance.choice(["a", "bc", "é\n", '"'])
        for _ in range(chance.randint(0, 5))
    ]


class Turn:
    """Stands for the journal, the store and a follower."""

    def __init__(self, chance):
        self.chance, self.results, self.stored, self.shown, self.faults = chance, {}, "", "", 12

    def fault(self):
        self.faults -= (happens := self.faults > 0 and self.chance.random() < 0.08)
        return happens

    def flush(self):
        if batch := self.draft.take():
            self.stored = batch["draft"] if batch["is_whole"] else self.stored + batch["draft"]
            for delta in batch["deltas"]:
                self.shown = delta["text"] if delta["type"] == "reset" else self.shown + delta["text"]
            assert parse_draft(self.stored).text == self.shown

    def scope(self, path, items):
        """Returns all that it logs, with what its finished steps logged."""
        said = ""
        for number, item in enumerate(items):
            if isinstance(item, list):
                said += self.step(f"{path}/{number}", item)
            else:
                text = "!" * (self.chance.random() < 0.2) + item  # not the same in every run
                self.draft.add(path, text)
                said += text
            if self.chance.random() < 0.5:
                self.flush()
            if self.fault():
                raise self.chance.choice([Died, ValueError])
        return said

    def step(self, path, items):
        while path not in self.results:
            self.draft.begin_step(path)
            try:
                said = self.scope(path, items)
            except ValueError:
                said = None
            self.flush()
            if said is not None:
                self.results[path] = said
        self.draft.pass_step(path)
        return self.results[path]

    def run(self, items):
        while True:
            self.draft = Draft(10_000, 8, self.results.__contains__)
            if self.stored:
                self.draft.take_over(parse_draft(self.stored), 1)
            try:
                said = self.scope("", items)
            except (Died, ValueError):
                continue
            self.draft.finish()
            self.flush()
            return said


@pytest.mark.parametrize("first", [0, 1000])
def test_a_follower_ends_with_the_text_of_each_steps_last_try_once_and_in_order(first):
    for seed in range(first, first + 1000):
        turn = Turn(chance := random.Random(seed))

        assert turn.run(program(chance)) == turn.shown, seed
