"""A workload of your own: the speed, the energy and the error of matrix products.

Run it with `perjoule run examples/matmul.py:Matmul -p size=1024,4096 dtype=bfloat16 duration=30`.
"""

from dataclasses import dataclass

from perjoule.workloads import LOWER, MEANS, Metric, Spec, Task, Workload, parameter


@dataclass(frozen=True)
class MatmulSpec(Spec):
    # Each parameter is a flag, a name for -p, and a column. Runs of different sizes do different work,
    # so they are never compared. The number format is only a means to do that work.
    size: int = parameter(1024, int, "rows and columns of each matrix", least=1)
    dtype: str = parameter("float32", str, "the number format", choices=("float32", "bfloat16"), role=MEANS)


class MatmulTask(Task):
    """What each rank does. perjoule times the steps and measures their energy."""

    def setup(self, device):
        import torch  # not at the top, because the login node reads this file too

        generator = torch.Generator().manual_seed(self.spec.seed)
        self.exact = torch.randn(self.spec.size, self.spec.size, dtype=torch.float64, generator=generator)
        self.matrix = self.exact.to(device, getattr(torch, self.spec.dtype))

    def step(self, index):
        self.product = self.matrix @ self.matrix

    def figures(self):
        expected = self.exact @ self.exact
        error = (self.product.cpu().double() - expected).norm() / expected.norm()
        return {"relative_error": error.item()}


class Matmul(Workload):
    title = "Matrix products"
    unit = "products"  # a step does one, so the table has Products/second and Products/Wh
    spec = MatmulSpec
    metrics = (Metric("relative_error", "Relative error", column="RelativeError", better=LOWER, headline=True),)

    def build(self, spec):
        return MatmulTask(spec)
