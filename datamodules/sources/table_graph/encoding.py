"""What a `TableGraph` learns of its tables, and a trained model brings to new ones."""

from pydantic import Field

from datamodules.sources.database.encoding import RelationalEncoding
from datamodules.sources.table_graph.edges import EdgeColumns
from datamodules.sources.table_graph.features import NodeEncoder
from datamodules.tables.encoder import AnyColumn, TableEncoder

#: Raising it also retires cached graphs.
FORMAT_VERSION = 1


class GraphEncoding(RelationalEncoding):
    """Attributes:
    id_columns, target_kind: With two kinds of node, each one's ids, and the kind to predict.
    on_edges: Whether the edges are predicted, if the tables are read as relational. They then
        have their encoders in `tables`.
    zero_is_no_link: Whether edges of weight 0 are left out, as they are for finding links.
    link_split: The edge column that splits the links.
    graph_columns: With a target per graph, the encoder of the graphs' table.
    graph_digests: Of the nodes and edges, and of the graphs' table, as they were in training.
    relation_column: The edge column that gives the edges their types.
    """

    edge_columns: EdgeColumns = EdgeColumns()
    id_column: str | None = None
    id_columns: list[str | None] | None = None
    target_kind: str | None = None
    on_edges: bool | None = None
    zero_is_no_link: bool = False
    link_split: str | None = None
    features: NodeEncoder | None = None
    edge_features: list[AnyColumn] = Field(default_factory=list)
    graph_columns: TableEncoder | None = None
    graph_digests: list[str] | None = None
    relation_column: str | None = None

    @property
    def is_relational(self) -> bool:
        return self.on_edges is not None
