from datamodules.core.spec import GraphSpec
from zoo.models.stacked import StackedModel
from zoo.nn import Encoder, Layer
from zoo.nn.isomorphism import GINLayer
from zoo.nn.stack import ACTIVATIONS


class GIN(StackedModel):
    """Graph isomorphism network: a sum over neighbours, then an MLP. It reads edge features."""

    citation = "Xu et al., 2019; Hu et al., 2020"

    def build_encoder(self, spec: GraphSpec, out_width: int | None) -> Encoder:
        self._edge_width = spec.num_edge_features
        return super().build_encoder(spec, out_width)

    def build_layer(self, in_width: int, out_width: int, last: bool) -> Layer:
        hidden, activation = self.hparams["hidden"], ACTIVATIONS[self.hparams["activation"]]()
        # The last layer may be as narrow as one value, which would starve its MLP.
        last_hidden = hidden if isinstance(hidden, int) else [in_width, *hidden][-1]
        width = last_hidden if last else out_width
        return GINLayer(in_width, width, out_width, activation, self._edge_width)
