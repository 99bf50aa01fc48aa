"""One progress bar for all stages of a posterior."""

from typing import Any, Self

from tqdm.auto import tqdm


class StageBar:
    """Counts evaluations of the log density, against the most that the present stage may take."""

    def __init__(self, shown: bool = False) -> None:
        self._bar = tqdm(unit=" points") if shown else None

    def stage(self, name: str, most: int | None = None) -> None:
        if self._bar is not None:
            self._bar.set_description(name, refresh=False)
            self._bar.total = most
            self._bar.reset()

    def update(self, count: int) -> None:
        if self._bar is not None:
            self._bar.update(count)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: Any, *_: Any) -> None:
        if self._bar is not None:
            if failure is None:
                self._bar.total = self._bar.n
                self._bar.set_description("posterior drawn", refresh=False)
            self._bar.close()
