from zoo.testing import check_aggregator, check_datamodule, check_model


def test_aggregator():
    check_aggregator("gated")


def test_model():
    check_model("SimpleGIN")


def test_data_set():
    check_datamodule("Cliques")
