"""What the tests of databases share: tables in each kind of source, and a PostgreSQL server."""

import contextlib
import csv
import glob
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import duckdb
import pytest

import khop
from khop.cli import main

PASSWORD = "s3cr@t/w:rd#?"


def run(*arguments):
    assert main([str(argument) for argument in arguments]) == 0


def write_folder(folder, **tables):
    Path(folder).mkdir(exist_ok=True)
    for name, text in tables.items():
        Path(folder, f"{name}.csv").write_text(text, encoding="utf-8")
    return folder


def imported(source, out="data", **options):
    run("schema", source, "--out", f"{out}.toml")
    return khop.import_tables(out, schema=f"{out}.toml", **options)


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def inserts(name, rows):
    def cell(value):
        return "NULL" if value is None else "'" + str(value).replace("'", "''") + "'"

    return [f"INSERT INTO {quoted(name)} VALUES ({', '.join(map(cell, row))})" for row in rows]


def write_csv(folder, name, columns, rows):
    Path(folder).mkdir(exist_ok=True)
    with Path(folder, f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *rows])


def write_file(path, statements):
    connect = duckdb.connect if path.endswith("duckdb") else sqlite3.connect
    with contextlib.closing(connect(path)) as connection:
        for statement in statements:
            connection.execute(statement)
        connection.commit()
    return path


class Postgres:
    """A server of its own on a free local port. The role `reader` can only read."""

    def __init__(self, port):
        self.place = f"127.0.0.1:{port}"

    def connect(self, database="postgres"):
        from adbc_driver_postgresql import dbapi

        return dbapi.connect(f"postgresql://owner@{self.place}/{database}", autocommit=True)

    def execute(self, database, statements):
        with self.connect(database) as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)

    def create(self, database, statements):
        self.execute("postgres", [f"CREATE DATABASE {database}"])
        self.execute(database, statements)
        return f"postgresql://reader:{PASSWORD}@{self.place}/{database}"


@contextlib.contextmanager
def postgres_server():
    initdb = shutil.which("initdb") or max(
        glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=""
    )
    if not initdb:
        if os.environ.get("KHOP_TEST_EVERYTHING"):
            pytest.fail("PostgreSQL is not installed")
        pytest.skip("PostgreSQL is not installed")
    user = "nobody" if os.geteuid() == 0 else None  # the server will not run as root
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        if user:
            shutil.chown(folder, user)
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()

        def call(program, *arguments):
            command = [Path(initdb).with_name(program), "-D", f"{folder}/db", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        call("initdb", "-U", "owner", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")
        rules = "host all owner 127.0.0.1/32 trust\nhost all reader 127.0.0.1/32 scram-sha-256\n"
        Path(folder, "db/pg_hba.conf").write_text(rules)
        options = f"-p {port} -h 127.0.0.1 -k {folder} -F"
        call("pg_ctl", "-w", "-l", f"{folder}/log", "-o", options, "start")
        try:
            server = Postgres(port)
            role = f"CREATE ROLE reader LOGIN PASSWORD '{PASSWORD}' IN ROLE pg_read_all_data"
            server.execute("postgres", [role, "ALTER ROLE reader SET DateStyle = 'German'"])
            yield server
        finally:
            call("pg_ctl", "-m", "immediate", "stop")
