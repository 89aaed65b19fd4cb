"""Made-up databases in SQLite, DuckDB and, if ZOO_TEST_POSTGRES gives its URL, PostgreSQL."""

import os
import sqlite3
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
import pandas as pd
import pytest
import sqlalchemy as sa

ENGINES = ("sqlite", "duckdb", "postgresql")
SHOP = Path(__file__).parents[2] / "examples/shop"
TABLES = {
    "customers": "customer_id INT PRIMARY KEY, age INTEGER",
    "products": "product_id INT PRIMARY KEY, kind TEXT, price DECIMAL(8, 2)",
    "orders": """order_id INTEGER PRIMARY KEY, customer_id INT REFERENCES customers,
        product_id INT REFERENCES products, date DATE, quantity INTEGER, returned TEXT""",
    "reviews": "customer_id INT REFERENCES customers, date DATE, stars INTEGER",
}


class Server:
    """A database that is reached through its own driver alone."""

    def __init__(self, engine, url, connect):
        self.engine, self.url, self.connect = engine, url, connect

    def run(self, *statements):
        with closing(self.connect()) as connection:
            for statement in statements:
                cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def create(self, name, columns, frame):
        self.run(f"CREATE TABLE {name} ({columns})")
        cells = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
        with closing(self.connect()) as connection:
            if self.engine == "duckdb":
                connection.register("frame", frame)
                connection.execute(f"INSERT INTO {name} FROM frame")
            elif self.engine == "sqlite":
                marks = ", ".join("?" * frame.shape[1])
                connection.execute("BEGIN")
                connection.executemany(f"INSERT INTO {name} VALUES ({marks})", cells)
                connection.commit()
            else:
                with connection.cursor().copy(f"COPY {name} FROM STDIN") as copy:
                    for row in cells:
                        copy.write_row(row)

    def with_shop(self):
        for name, columns in TABLES.items():
            self.create(name, columns, pd.read_csv(SHOP / f"{name}.csv"))
        return self


@contextmanager
def empty_database(engine):
    file = Path(f"shop.{'db' if engine == 'sqlite' else engine}").absolute()
    if engine == "sqlite":
        yield Server(engine, f"sqlite:///{file}", lambda: sqlite3.connect(file, 5, 0, None))
    elif engine == "duckdb":
        yield Server(engine, f"duckdb:///{file}", lambda: duckdb.connect(file))
    else:
        if not (home := os.environ.get("ZOO_TEST_POSTGRES")):
            pytest.skip("needs PostgreSQL: set ZOO_TEST_POSTGRES to the URL of a throwaway one")
        import psycopg

        name = f"zoo_{uuid.uuid4().hex}"
        url = sa.make_url(home).set(database=name).render_as_string(hide_password=False)
        with psycopg.connect(home, autocommit=True) as admin:
            admin.execute(f"CREATE DATABASE {name}")
            try:
                yield Server(engine, url, lambda: psycopg.connect(url, autocommit=True))
            finally:
                admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
