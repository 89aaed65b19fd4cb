"""Databases as sources and as outputs, on real ones."""

import os
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import sqlalchemy as sa
import yaml

import zoo
from datamodules import Database, UsageError
from datamodules.sources.database import fetching, order, proposal, rows, sessions
from datamodules.sources.database.loading import read_tables
from datamodules.sources.database.schema import read_schema
from datamodules.storage.addresses import SqlTable, concealed, revealed
from tests.database.servers import ENGINES, SHOP, empty_database
from zoo.config.flags import without_passwords
from zoo.outputs.sql import write_scores

TARGET = ["--data=Database", "--data.target=orders.returned"]
FIT = ["fit", "--model=Constant", "--trainer.max_epochs=1", *TARGET]


@pytest.fixture(params=ENGINES)
def server(request, private_working_folder):
    with empty_database(request.param) as made:
        yield made


@pytest.fixture
def sqlite(private_working_folder):
    with empty_database("sqlite") as made:
        yield made.with_shop()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """It was trained on files, and takes the same tables from any database."""
    data = {"schema": SHOP, "target": "orders.returned"}
    folder = tmp_path_factory.mktemp("sql") / "run"
    zoo.fit("Trees", data, trainer={"max_epochs": 1}, run_dir=folder, quiet=True)
    return folder


def arrays(schema, target="orders.returned"):
    dataset = Database(schema, target).dataset
    tables = dataset.structure.tables
    features = [x.toarray() if scipy.sparse.issparse(x) else x for x in tables.features]
    ids = [None if each is None else each.to_pylist() for each in tables.ids]
    links = [vars(each) if hasattr(each, "__dict__") else tuple(each) for each in tables.links]
    return [features, ids, links, dataset.target.values, list(dataset.split)]


def loaded(url, **tables):
    return read_tables(read_schema({"url": url, "tables": tables}))


def test_a_database_gives_the_arrays_of_its_files(server):
    np.testing.assert_equal(arrays(server.with_shop().url), arrays(SHOP / "shop.yaml"))


def test_types_are_read_as_a_file_would_hold_them(server, monkeypatch):
    monkeypatch.setattr(sessions, "_BATCH", 7)
    n = np.arange(40)
    frame = pd.DataFrame(
        {
            "id": n,
            "made": [f"2024-01-{1 + i // 2:02} {i % 24:02}:30:00" for i in n],
            "gift": n % 3 == 0,
            "late": np.where(n < 10, None, np.where(n < 21, n, n + 0.25)),
            "y": n % 2,
        }
    )
    server.create("t", "id BIGINT, made TIMESTAMP, gift BOOLEAN, late DECIMAL(6, 2), y INT", frame)
    frame.to_csv("t.csv", index=False)
    np.testing.assert_equal(arrays(server.url, "t.y"), arrays("t.csv", "t.y"))


def test_sakila_is_the_same_from_every_source(mirror, server, cli):
    if not (file := mirror.parent / "samples/sakila/sakila.db").exists():
        pytest.skip("needs Sakila beside the mirror")
    asked = cli("info", *TARGET, f"--data.schema={file}", expect=2).stderr
    Path("sakila.yaml").write_text(text := asked.partition("\n\n")[2])
    schema = yaml.safe_load(text)
    times = {name: table.get("time", "static") for name, table in schema["tables"].items()}
    assert {name: time for name, time in times.items() if time != "static"} == {
        "rental": "rental_date",
        "payment": "payment_date",
    }
    assert "return_date" in schema["tables"]["rental"]["ignore"]
    assert schema["tables"]["film_actor"]["id"] == ["actor_id", "film_id"]
    with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as source:
        for name, table in schema["tables"].items():
            frame = pd.read_sql(f"SELECT * FROM {name}", source).convert_dtypes()
            kinds = {"i": "BIGINT", "f": "DOUBLE PRECISION"}
            kinds = {c: kinds.get(frame[c].dtype.kind, "TEXT") for c in frame}
            kinds |= {c: "TIMESTAMP" for c in frame if c.endswith("date")}
            if "picture" in frame:
                frame["picture"] = None
                table["ignore"].append("picture")
            if server.engine == "sqlite":  # The original is that, so these are its files.
                frame.to_csv(f"{name}.csv", index=False)
                table |= {"table": None, "file": f"{name}.csv"}
            else:
                server.create(name, ", ".join(f"{c} {kind}" for c, kind in kinds.items()), frame)
    np.testing.assert_equal(
        arrays(schema | {"url": server.url}, "payment.amount"),
        arrays("sakila.yaml", "payment.amount"),
    )


def test_composite_keys_come_from_the_catalogue(server, cli):
    server.run(
        "CREATE TABLE lines (a TEXT, b TEXT, day DATE, PRIMARY KEY (a, b))",
        "CREATE TABLE claims (y TEXT, x TEXT, day DATE, FOREIGN KEY (x, y) REFERENCES lines)",
        "INSERT INTO lines VALUES ('1|2', '3', '2024-01-01'), ('1', '2|3', '2024-01-01')",
        "INSERT INTO claims VALUES ('2|3', '1', '2024-02-01'), ('3', '1|2', '2024-02-01'), "
        "(NULL, '1', '2024-02-01')",
    )
    text = cli("info", "--data=Database", f"--data.schema={server.url}").stdout
    assert "id: [a, b]" in text and "links: {[x, y]: lines}" in text
    Path("saved.yaml").write_text(text)
    for schema in (server.url, "saved.yaml"):
        tables = read_tables(read_schema(schema))
        linked = tables["lines"].table.taking(tables["claims"].links["x+y"])
        assert [linked.row(i)[:2] for i in range(3)] == [["1", "2|3"], ["1|2", "3"], ["", ""]]
    Path("saved.yaml").write_text(text.replace("[x, y]", "x"))
    with pytest.raises(UsageError, match="as many columns as that `id`: 2"):
        read_schema("saved.yaml")


def test_names_and_queries_stay_text(server):
    name = 'a"; DROP TABLE kept; -- %s :b'
    server.run(
        "CREATE TABLE kept (x INT)",
        "INSERT INTO kept VALUES (1), (2)",
        f'''CREATE TABLE "{name.replace('"', '""')}" AS SELECT x AS "select :c %" FROM kept''',
    )
    query = "SELECT x, ':y 5%;' AS t FROM kept WHERE x > 1 -- all but one"
    tables = loaded(server.url, a={"table": name}, b={"query": query}, c={"table": "KEPT"})
    assert tables["a"].text("select :c %").to_pylist() == ["1", "2"]
    assert tables["b"].table.row(0) == [2, ":y 5%;"]
    assert len(tables["c"].table) == 2
    assert read_schema(server.url).tables.keys() == {name, "kept"}
    with pytest.raises(UsageError, match=r"does not exist. Did you mean kept\?"):
        loaded(server.url, a={"table": "kep"})


def test_a_query_cannot_write(server):
    server.run("CREATE TABLE kept (x INT)", "INSERT INTO kept VALUES (1)")
    queries = [
        "DELETE FROM kept RETURNING x",
        "WITH gone AS (DELETE FROM kept RETURNING x) SELECT * FROM gone",
        "SELECT 1) AS a; COMMIT; DELETE FROM kept; COMMIT; SELECT * FROM (SELECT 1",
        "VACUUM INTO 'copy.db'",
        "SELECT 1) AS a; COPY kept TO 'copy.csv'; SELECT * FROM (SELECT 1",
        f"SELECT * FROM read_csv('{SHOP / 'orders.csv'}')",
    ]
    if server.engine == "postgresql":
        body = "DELETE FROM kept RETURNING x"
        server.run(f"CREATE FUNCTION wipe() RETURNS INT AS '{body}' LANGUAGE sql")
        queries.append("SELECT wipe()")
    before = sorted(Path().iterdir())
    for query in queries:
        with pytest.raises(UsageError):
            loaded(server.url, a={"query": query})
    assert server.run("SELECT x FROM kept") == [(1,)]
    assert sorted(Path().iterdir()) == before


@pytest.mark.parametrize("server", ["sqlite", "postgresql"], indirect=True)
def test_all_tables_are_read_as_of_one_moment(server, monkeypatch):
    server.run(*["PRAGMA journal_mode = WAL"] * (server.engine == "sqlite"), "SELECT 1")
    server.run("CREATE TABLE a AS SELECT 1 AS x", "CREATE TABLE b AS SELECT 1 AS x")
    read = sessions.Session.read

    def read_while_another_writes(session, source):
        cells = read(session, source)
        server.run("INSERT INTO b VALUES (2)")
        return cells

    monkeypatch.setattr(sessions.Session, "read", read_while_another_writes)
    assert len(loaded(server.url, a={"table": "a"}, b={"table": "b"})["b"].table) == 1


def test_reading_makes_no_file(cli, sqlite):
    sqlite.run("PRAGMA journal_mode = WAL")
    Path("s.yaml").write_text("{url: 'sqlite:///gone.db', tables: {orders: {table: orders}}}")
    for schema in ("gone.db", "sqlite:///gone.db", "duckdb:///gone.duckdb", "s.yaml"):
        assert "There is no" in cli(*FIT, f"--data.schema={schema}", expect=2).stderr
    cli("info", *TARGET, "--data.schema=shop.db")
    assert sorted(file.name for file in Path().iterdir()) == ["s.yaml", "shop.db"]


def test_a_missing_driver_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(UsageError, match=r"pip install 'gnn-zoo\[postgres\]'"):
        read_schema(f"postgresql:///shop?host={Path.cwd()}")
    with pytest.raises(UsageError, match="dialect for nosuch"):
        read_schema("nosuch:///shop")


def test_scores_are_written_replaced_and_never_read(server, run, cli):
    server.with_shop()
    predict = ["predict", f"--ckpt_path={run}", f"--data.schema={server.url}"]
    cli(*predict, f"--output={server.url}", "--table=scores")
    server.run("CREATE VIEW risky AS SELECT * FROM scores")
    expected = zoo.predict(run, output=server.url, table="Scores", threshold=0.3)
    joined = f'risky r JOIN orders o ON r."{expected.columns[0]}" = o.order_id ORDER BY o.order_id'
    found = server.run(f"SELECT prediction, prob_yes FROM {joined}")
    assert [each[0] for each in found] == expected.prediction.tolist()
    np.testing.assert_allclose([each[1] for each in found], expected.prob_yes, rtol=1e-6)
    assert sorted(read_schema(server.url).tables) == ["customers", "orders", "products", "reviews"]


def test_no_other_table_is_replaced(server, run, cli):
    server.with_shop()
    predict = ["predict", f"--ckpt_path={run}", f"--output={server.url}"]
    cli(*predict, "--table=scores")
    server.run(
        "CREATE TABLE mine AS SELECT * FROM scores",
        "CREATE VIEW inner_view AS SELECT * FROM scores",
        "CREATE VIEW past AS SELECT * FROM reviews WHERE EXISTS (SELECT 1 FROM inner_view)",
    )
    usual = "public" if server.engine == "postgresql" else "main"
    for name in ("orders", "ORDERS", f"{usual}.orders", "mine", "past"):
        assert "not a table of predictions" in cli(*predict, f"--table={name}", expect=2).stderr
    tables = yaml.safe_load((SHOP / "shop.yaml").read_text())["tables"]
    tables = {name: each | {"file": None, "table": name} for name, each in tables.items()}
    query = f'SELECT * FROM reviews WHERE EXISTS (SELECT 1 FROM {usual}."scores")'
    for source in ({"table": "past"}, {"table": None, "query": query}):
        schema = {"url": server.url, "tables": tables | {"reviews": tables["reviews"] | source}}
        with pytest.raises(UsageError, match="The model reads"):
            zoo.predict(run, {"schema": schema}, output=server.url, table=f"{usual}.SCORES")
    server.run("DROP VIEW past", "DROP VIEW inner_view", "ALTER TABLE scores ADD COLUMN called INT")
    cli(*predict, "--table=scores", expect=2)
    assert server.run("SELECT count(*) FROM orders") == [(2000,)]


def test_a_failed_write_leaves_the_earlier_scores(server):
    output = SqlTable(concealed(server.url), "scores")
    write_scores(pa.table({"id": ["1", "2"], "p (%)": [0.5, 0.25]}), output)
    server.run("CREATE UNIQUE INDEX one_each ON scores (id)")
    same_columns = pa.table({"id": ["3", "3"], "p (%)": [0.1, 0.1]})
    too_many = pa.table({f"c{i}": [1] for i in range(2001)})
    for table in [same_columns, *[too_many] * (server.engine != "duckdb")]:
        with pytest.raises(UsageError, match="Cannot write to"):
            write_scores(table, output)
        assert server.run("SELECT * FROM scores") == [(1, 0.5), (2, 0.25)]


def test_outputs_spare_a_folder_and_a_database(run, cli, sqlite):
    shutil.copytree(SHOP, "shop")
    predict = ["predict", f"--ckpt_path={run}", "--data.schema=shop"]
    for _ in range(2):
        cli(*predict, "--output=shop/scores.csv")
    assert "scores" not in read_schema("shop").tables
    for flags, said in (
        (["--output=shop/orders.csv"], "would overwrite the input"),
        (["--output=duckdb:///shop/orders.csv", "--table=t"], "is not a duckdb database"),
        (["--output=shop.db"], "with --table"),
        (["--output=a.csv", "--table=t"], "--table needs a database"),
        (["--output=sqlite://", "--table=t"], "is a folder"),
    ):
        assert said in cli(*predict, *flags, expect=2).stderr
    assert Database("sqlite:///shop.db").input_files() == [Path("shop.db").absolute()]


def test_a_run_finds_its_database_from_any_folder(cli, sqlite, monkeypatch):
    cli(*FIT, "--data.schema=sqlite:///shop.db", "--run_dir=run")
    sqlite.run("CREATE TABLE later AS SELECT *, date AS last_update FROM reviews")
    monkeypatch.chdir("run")
    assert len(zoo.predict(".")) == 2000


@pytest.mark.parametrize(
    ("url", "shown", "password"),
    [
        ("x://me:p@s/s:w@db:1/shop", "x://me@db:1/shop", "p@s/s:w"),
        ("x://me@corp:p%40ss@db/shop?ssl=1", "x://me@corp@db/shop?ssl=1", "p@ss"),
        ("x://me@db:1/shop?password=p@ss&ssl=1", "x://me@db:1/shop?ssl=1", "p@ss"),
        ("x://db:1/shop?user=me@corp&PWD=pass", "x://db:1/shop?user=me@corp", "pass"),
    ],
)
def test_a_password_leaves_its_url(url, shown, password):
    assert concealed(f"sql{url}") == f"sql{shown}"
    whole = sa.make_url(revealed(f"sql{shown}"))
    assert password in (whole.password, *whole.query.values())


def test_other_flags_keep_their_urls():
    words = ["--data.feed", "https://me:pw@host/?token=1", "--data.schema", "sqlx://me:pw@db"]
    assert without_passwords(words) == [*words[:3], "sqlx://me@db"]


@pytest.mark.parametrize("server", ["postgresql"], indirect=True)
def test_no_file_and_no_message_holds_the_password(server, cli, monkeypatch):
    url = sa.make_url(server.with_shop().url)
    bare = url._replace(password=None)
    in_query = bare.update_query_dict({"password": url.password}).render_as_string()
    config = {"data": {"class_path": "Database", "init_args": {"schema": server.url}}}
    Path("given.yaml").write_text(yaml.safe_dump(config))
    Path("broken.yaml").write_text(f"url: [{server.url}: :")
    monkeypatch.setattr(sys, "argv", ["zoo", *FIT, "--data.schema", server.url])
    said = [
        cli(*sys.argv[1:], "--run_dir=out/flag", "--wandb=shop"),
        cli(*FIT, "--config=given.yaml", "--run_dir=out/config"),
        cli(
            "bench",
            "--models=Constant",
            "--datasets=Database",
            "--seeds=1",
            *FIT[2::2],
            f"--data.schema={in_query}",
            "--output=out/bench",
        ),
        cli("info", "--data=Database", f"--data.schema={server.url}"),
        cli("predict", "--ckpt_path=out/flag", f"--output={server.url}", "--table=scores"),
        cli(*FIT, f"--data.schema={server.url.replace('zoo_', 'gone_')}", expect=2),
        cli(*FIT, "--data.schema=broken.yaml", expect=2),
        cli(*FIT, "--config=broken.yaml", expect=2),
        cli("fit", server.url, expect=2),
        cli("info", "--data=TableGraph", f"--data.edges={in_query}", expect=2),
        cli("predict", f"--ckpt_path={server.url}", "--output=a.csv", expect=2),
    ]
    schema = {"url": server.url, "tables": {"orders": {"table": "orders"}}}
    for name, each in (("url", server.url), ("mapping", schema)):
        data = Database(each, "orders.returned")
        zoo.fit("Constant", data, trainer={"max_epochs": 1}, run_dir=f"out/{name}", quiet=True)
    written = [file.read_bytes() for file in Path("out").rglob("*") if file.is_file()]
    assert any(b"postgresql://" in each for each in written)
    for text in (*written, *(f"{each.stdout}{each.stderr}".encode() for each in said)):
        assert url.password[:8].encode() not in text and url.password[-8:].encode() not in text

    for name in [name for name in os.environ if name.startswith("ZOO_URL_")]:
        del os.environ[name]  # As in a later command.
    again = ["predict", "--ckpt_path=out/flag", "--output=scores.csv"]
    assert "set ZOO_DATABASE_PASSWORD" in cli(*again, expect=2).stderr
    monkeypatch.setenv("ZOO_DATABASE_PASSWORD", url.password)
    cli(*again)


@pytest.mark.parametrize("schema", ["shop", "shop/shop.yaml", "shop.db"])
def test_unchanged_files_are_read_once(schema, sqlite, monkeypatch):
    shutil.copytree(SHOP, "shop")
    expected = arrays(schema)
    monkeypatch.setattr(fetching, "MIN_BYTES", 0)
    proposal._recent.clear()
    zoo.fit("Constant", Database(schema, "orders.returned"), run_dir="run", quiet=True)
    proposal._recent.clear()
    with monkeypatch.context() as patch:
        for module, name in ((fetching, "_read_file"), (fetching, "_read_sql"), (rows, "_link")):
            patch.setattr(module, name, lambda *_: pytest.fail("It was read again."))
        patch.setattr(order, "_places", None)
        np.testing.assert_equal(arrays(schema), expected)
        assert len(zoo.predict("run")) == 2000

    file = Path("shop.db" if schema == "shop.db" else "shop/reviews.csv")
    before = file.stat()
    sqlite.run("UPDATE reviews SET stars = 4 WHERE stars = 5")
    Path("shop/reviews.csv").write_text((SHOP / "reviews.csv").read_text().replace(",5\n", ",4\n"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "5" not in read_tables(read_schema(schema))["reviews"].text("stars").to_pylist()


def test_another_schema_a_log_and_a_server_are_never_stale(server, monkeypatch):
    monkeypatch.setattr(fetching, "MIN_BYTES", 0)
    server.run("CREATE TABLE t AS SELECT 1 AS a, 5 AS b")
    assert [loaded(server.url, t={"table": "t", "time": c})["t"].times[0] for c in "ab"] == [1, 5]
    with closing(server.connect()) as other:
        if server.engine == "sqlite":
            other.execute("PRAGMA journal_mode = WAL")
            loaded(server.url, t={"table": "t", "time": "a"})
        other.execute("UPDATE t SET a = 2")
        if server.engine == "duckdb":
            other.close()
        assert loaded(server.url, t={"table": "t", "time": "a"})["t"].times[0] == 2
    draws = {
        loaded(server.url, t={"query": "SELECT random() AS x"})["t"].text("x")[0] for _ in "ab"
    }
    assert len(draws) == 2
