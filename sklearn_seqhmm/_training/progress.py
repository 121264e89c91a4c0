"""Report training progress as a progress bar, or as one line per iteration."""

lazy from tqdm.auto import tqdm


class Progress:
    """A reporter whose total is the iteration limit; most stages converge earlier."""

    def __init__(self, name: str, verbose: int) -> None:
        self.name, self.verbose = name, verbose
        self._bar: tqdm | None = None

    def start_stage(self, stage: str, max_iter: float) -> None:
        """Start a `stage` of at most `max_iter` iterations."""
        if self.verbose > 1:
            return
        if self._bar is None:
            self._bar = tqdm(leave=False)
        self._bar.set_description(f"{self.name}, {stage}", refresh=False)
        self._bar.reset(int(max_iter))

    def advance(self, n_iter: int, message: str) -> None:
        """Report `n_iter` completed iterations."""
        if self._bar is None:
            print(f"[{self.name}] {message}", flush=True)
        else:
            self._bar.set_postfix_str(message.rpartition(": ")[2], refresh=False)
            self._bar.update(n_iter)

    def __del__(self) -> None:
        if self._bar is not None:
            self._bar.close()
