from datamodules.core.spec import GraphSpec
from zoo.models.direct import DirectModel
from zoo.nn.offset import Offset


class Constant(DirectModel):
    """One answer for every node: the training classes' shares, or the mean of the target."""

    is_baseline = True
    citation = "A baseline with no single source"

    def build_encoder(self, spec: GraphSpec, out_width: int | None) -> Offset:
        assert out_width is not None
        return Offset(out_width)
