"""What a batch-axis norm must supply: a few lines of arithmetic on per-channel vectors, all of shape [C]."""

from torch import Tensor, nn

from .statistics import Backward, Moments, Update


class Rule(nn.Module):
    """y = weight·z + bias with z = (u − center)·scale, where u is x after layer scale."""

    groups: int
    eps: float
    sync: bool
    updates: Tensor  # how many have been committed, a scalar

    def running_moments(self) -> tuple[Tensor, Tensor]:
        """The running center, and the running mean square around it. Evaluation normalizes by these."""
        raise NotImplementedError

    def batch_moments(self, batch: Moments) -> tuple[Tensor, Tensor]:
        """What `running_moments` tracks, as this batch gives it."""
        raise NotImplementedError

    def standardize(self, batch: Moments) -> tuple[Tensor, Tensor]:
        """The center and scale in training."""
        return self.center_and_scale(*self.batch_moments(batch))

    def gradient(self, batch: Moments, backward: Backward) -> tuple[Tensor, Tensor, Tensor]:
        """The a, b and c of du = a·g + b·z + c."""
        raise NotImplementedError

    def weight_gradient(self, batch: Moments, exact: Tensor) -> Tensor:
        """What the weight is given, where Σ dy·z is its exact gradient."""
        return exact

    def next_state(self, update: Update) -> dict[str, Tensor]:
        """The new value of each running buffer, by name."""
        raise NotImplementedError

    def state_from(self, moments: Moments) -> dict[str, Tensor]:
        """The running buffers that these moments of a whole corpus imply, by name."""
        raise NotImplementedError

    def penalty(self, batch: Moments) -> Tensor | None:
        """Each channel's term of a penalty on the loss. This is for the log; its gradient belongs in `gradient`."""
        return None

    def center_and_scale(self, center: Tensor, mean_square: Tensor) -> tuple[Tensor, Tensor]:
        return center, (mean_square + self.eps).rsqrt()

    # `BatchAxisNorm` supplies these two.

    def loss_scale(self) -> Tensor:
        """What the loss was multiplied by before backward: a scalar."""
        raise NotImplementedError

    def add_record(self, record: Tensor) -> None:
        """Keep one backward pass's sums for the next commit."""
        raise NotImplementedError
