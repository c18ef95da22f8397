"""The SQLite file behind a run's feedback: its format, and safe access to it."""

import json
import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rlhf_ray.errors import UserError
from rlhf_ray.storage.run_folder import check_version

FORMAT_VERSION = 1
BUSY_SECONDS = 60

_SCHEMA = """
CREATE TABLE queries (
    id INTEGER PRIMARY KEY,  -- in order of arrival
    key TEXT NOT NULL UNIQUE,
    step INTEGER NOT NULL,
    copied INTEGER NOT NULL DEFAULT 0,  -- 1 if from another run: it is never asked again
    created_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ'))
);
CREATE TABLE clips (
    query TEXT NOT NULL REFERENCES queries (key),
    position INTEGER NOT NULL,  -- from 0, in the query's order
    steps INTEGER NOT NULL,
    env_return REAL NOT NULL,
    terminated INTEGER NOT NULL,
    truncated INTEGER NOT NULL,
    seed INTEGER,
    epsilon REAL,
    arrays BLOB NOT NULL,  -- safetensors: observations, actions, rewards
    PRIMARY KEY (query, position)
);
CREATE TABLE videos (
    query TEXT NOT NULL,
    position INTEGER NOT NULL,
    mp4 BLOB NOT NULL,
    PRIMARY KEY (query, position),
    FOREIGN KEY (query, position) REFERENCES clips (query, position)
);
CREATE TABLE answers (
    id INTEGER PRIMARY KEY,  -- in order of arrival
    query TEXT NOT NULL REFERENCES queries (key),
    labeller TEXT NOT NULL,
    ranks TEXT,  -- JSON: each clip's place, in the query's order; NULL if they couldn't tell
    seconds REAL,
    display_order TEXT,  -- JSON: the clips' positions, as they were shown
    answered_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ')),
    UNIQUE (query, labeller)
);
CREATE INDEX answers_by_labeller ON answers (labeller);
CREATE TABLE tokens (
    sha256 TEXT PRIMARY KEY,
    role TEXT NOT NULL,  -- owner, shared, guest, invited or erased
    name TEXT NOT NULL,
    revoked INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE leases (
    labeller TEXT PRIMARY KEY,
    query TEXT NOT NULL REFERENCES queries (key)
);
CREATE TABLE page (  -- what the page remembers between runs of it, such as its port
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL  -- JSON
);
"""
# A file without these is whole: they are added, empty, as it is opened.
_LATER_TABLES = {
    # Rows of `answers` that a later answer replaced.
    "replaced_answers": """
        id INTEGER NOT NULL,
        query TEXT NOT NULL,
        labeller TEXT NOT NULL,
        ranks TEXT,
        seconds REAL,
        display_order TEXT,
        answered_at TEXT NOT NULL,
        replaced_at TEXT NOT NULL""",
    # Answers that don't teach. An empty query stands for all of that labeller's.
    "left_out": "labeller TEXT NOT NULL, query TEXT NOT NULL, PRIMARY KEY (labeller, query)",
    # Each goal after the first: the id of the last query before it, and its first env step.
    "goals": "after_query INTEGER NOT NULL, step INTEGER NOT NULL",
    # All that is left of an erased answer, so that a mirror can tell it from a lost one.
    "erased_answers": "query TEXT NOT NULL, answered_at TEXT NOT NULL",
}
NOW = "strftime('%Y-%m-%dT%H:%M:%fZ')"
_DISK_FAULTS = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN")


class DiskFault(UserError):
    """The write didn't happen, and can be tried again."""


class Database:
    """One connection, shared by threads. Other processes may have the same file open.

    It uses SQLite's rollback journal rather than WAL, so that between writes the one file
    holds everything and can be copied, or read from a read-only folder.
    """

    def __init__(self, path: Path | None, *, read_only: bool = False) -> None:
        self._path, self._lock = path, threading.RLock()
        mode = "ro" if read_only else "rwc"
        address = f"{path.absolute().as_uri()}?mode={mode}" if path else ":memory:"
        try:
            self.connection = sqlite3.connect(
                address,
                timeout=BUSY_SECONDS,
                isolation_level=None,
                check_same_thread=False,
                uri=True,
            )
            self.run("PRAGMA foreign_keys = ON")
            self.run("PRAGMA synchronous = EXTRA")
            self.run("PRAGMA secure_delete = ON")
            if self._version() == 0 and not read_only:
                self._create()
            check_version(self._version(), FORMAT_VERSION, path or Path(address))
            self._add_later_tables(read_only or bool(path and not os.access(path.parent, os.W_OK)))
        except sqlite3.DatabaseError as error:
            raise UserError(
                f"Can't open the answers in {path}: {error}. "
                "Check the path and its permissions, or restore the file from a copy."
            ) from error

    def run(self, sql: str, values: Sequence[Any] | Mapping[str, Any] = ()) -> list[Any]:
        """The rows of one statement. Outside a transaction, a write is on disk on return."""
        with self._in_use():
            return self.connection.execute(sql, values).fetchall()

    def insert(self, table: str, **row: Any) -> bool:
        """Add a row, unless one with its key is there. True if it was added."""
        sql = (
            f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))}) "
            "ON CONFLICT DO NOTHING"
        )
        with self._in_use():
            return self.connection.execute(sql, tuple(row.values())).rowcount == 1

    def recall(self, name: str) -> Any:
        """What the page last remembered under `name`, or None."""
        rows = self.run("SELECT value FROM page WHERE name = ?", (name,))
        return json.loads(rows[0][0]) if rows else None

    def remember(self, name: str, value: Any) -> None:
        if value != self.recall(name):
            self.run("REPLACE INTO page VALUES (?, ?)", (name, json.dumps(value)))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All of the writes inside reach the disk, or none. An inner one joins the outer."""
        with self._in_use():
            if self.connection.in_transaction:
                yield
                return
            self.run("BEGIN IMMEDIATE")
            with self.connection:  # commits, or rolls back
                yield

    def overwrite(self, other: Database) -> None:
        with self._in_use():
            self.connection.backup(other.connection)
        other._add_later_tables()

    def revision(self) -> int:
        """It changes whenever another connection has written."""
        return self.run("PRAGMA data_version")[0][0]

    def close(self) -> None:
        with self._lock:
            self.connection.close()

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith(_DISK_FAULTS):
                    raise
                raise DiskFault(
                    f"Can't write to {self._path} ({error}). Every answer that was saved stands: "
                    "make room on the disk, or make it writable, and go on."
                ) from error

    def _version(self) -> int:
        return self.run("PRAGMA user_version")[0][0]

    def _create(self) -> None:
        with self.transaction():
            if self._version() == 0:  # another process may have got here first
                for statement in _SCHEMA.split(";\n"):
                    self.run(statement)
                self._add_later_tables()
                self.run(f"PRAGMA user_version = {FORMAT_VERSION}")

    def _add_later_tables(self, for_now: bool = False) -> None:
        present = {name for (name,) in self.run("SELECT name FROM sqlite_master")}
        for name in (name for name in _LATER_TABLES if name not in present):
            kind = "TEMP TABLE" if for_now else "TABLE"
            self.run(f"CREATE {kind} IF NOT EXISTS {name} ({_LATER_TABLES[name]})")
