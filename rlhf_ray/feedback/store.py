"""A run's queries, their clips and videos, and the answers."""

import hashlib
import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.numpy

from rlhf_ray.episode import Episode
from rlhf_ray.feedback.database import NOW, Database
from rlhf_ray.feedback.query import Answer, Edition, Query

AnswersPerQuery = int | Literal["everyone"]

# Conditions on a row of `queries`, and of `answers`.
OF_THIS_GOAL = "queries.id > (SELECT coalesce(max(after_query), 0) FROM goals)"
IS_LEFT_OUT = """EXISTS (SELECT 1 FROM left_out
    WHERE left_out.labeller = answers.labeller AND left_out.query IN ('', answers.query))"""
_TEACHING = f"answers JOIN queries ON key = query WHERE {OF_THIS_GOAL} AND NOT {IS_LEFT_OUT}"
_FOR_PEOPLE = "NOT copied AND EXISTS (SELECT 1 FROM videos WHERE query = key)"
_SAME_PERSON = "query = :query AND labeller = :labeller"
_REVISION = """(SELECT count(*) FROM replaced_answers AS earlier
    WHERE earlier.query = answers.query AND earlier.labeller = answers.labeller)"""
_TOO_FEW_ANSWERS = "(SELECT count(*) FROM answers WHERE query = key) < ?"
_AN_INVITED_LABELLER_IS_MISSING = """EXISTS (
    SELECT 1 FROM tokens WHERE role = 'invited' AND NOT revoked
    AND name NOT IN (SELECT labeller FROM left_out WHERE query = '')
    AND NOT EXISTS (SELECT 1 FROM answers WHERE query = key AND labeller = name))"""


class Store:
    """Safe across threads and processes. Each write is on disk before it returns.

    With no path it is kept in memory.
    """

    def __init__(self, path: Path | None, *, read_only: bool = False) -> None:
        self.database = Database(path, read_only=read_only)

    def add_query(self, query: Query, videos: Sequence[bytes] = ()) -> None:
        """Keep a query, with an MP4 per clip or none at all. A known key is ignored."""
        if videos and len(videos) != len(query.clips):
            raise ValueError(f"{len(videos)} videos for {len(query.clips)} clips")
        with self.database.transaction():
            if not self.database.insert("queries", key=query.key, step=int(query.step)):
                return
            for position, clip in enumerate(query.clips):
                self._add_clip(query.key, position, clip)
            for position, mp4 in enumerate(videos):
                self.database.insert("videos", query=query.key, position=position, mp4=mp4)

    def keys(self) -> list[str]:
        """Those of the current goal's queries, oldest first."""
        sql = f"SELECT key FROM queries WHERE {OF_THIS_GOAL} ORDER BY id"
        return [key for (key,) in self.database.run(sql)]

    def has_query(self, key: str) -> bool:
        """Of any goal."""
        return bool(self.database.run("SELECT 1 FROM queries WHERE key = ?", (key,)))

    def queries(self, known: Collection[str] = ()) -> list[Query]:
        """The current goal's queries whose keys aren't in `known`, oldest first."""
        skipped = set(known)
        rows = self.database.run(f"SELECT key, step FROM queries WHERE {OF_THIS_GOAL} ORDER BY id")
        return [Query(key, step, self.clips(key)) for key, step in rows if key not in skipped]

    def edition(self) -> Edition:
        [(later_goals,)] = self.database.run("SELECT count(*) FROM goals")
        return Edition(1 + later_goals, self.database.recall("amendments") or 0)

    def begin_goal(self, step: int) -> None:
        """The queries so far stay stored, but aren't asked, and their answers don't teach."""
        self.database.run("INSERT INTO goals SELECT coalesce(max(id), 0), ? FROM queries", (step,))

    def goal_began_at(self) -> int:
        """The env step."""
        return self.database.run("SELECT coalesce(max(step), 0) FROM goals")[0][0]

    def video(self, key: str, position: int) -> bytes | None:
        sql = "SELECT mp4 FROM videos WHERE query = ? AND position = ?"
        return next((mp4 for (mp4,) in self.database.run(sql, (key, position))), None)

    def add_answer(self, answer: Answer) -> bool:
        """Keep an answer, in place of the labeller's last. False for a repeat, which is ignored."""
        ranks, order = answer.ranks, answer.display_order
        row = {
            "query": answer.query,
            "labeller": answer.labeller,
            "ranks": None if ranks is None else json.dumps([float(rank) for rank in ranks]),
            "seconds": answer.seconds,
            "display_order": None if order is None else json.dumps([int(clip) for clip in order]),
        }
        with self.database.transaction():
            if self.database.insert("answers", **row):
                return True
            if self._is_repeat(row):
                return False
            self.database.run(
                f"INSERT INTO replaced_answers SELECT *, {NOW} FROM answers WHERE {_SAME_PERSON}",
                row,
            )
            self.database.run(f"DELETE FROM answers WHERE {_SAME_PERSON}", row)
            return self.database.insert("answers", **row)

    def _is_repeat(self, row: dict[str, Any]) -> bool:
        """Of the current ranking, or of a replaced answer that its page is still trying to send."""
        alike = f"{_SAME_PERSON} AND ranks IS :ranks"
        sql = f"SELECT 1 FROM answers WHERE {alike}"
        if row["seconds"] is not None:
            sql += f" UNION SELECT 1 FROM replaced_answers WHERE {alike} AND seconds = :seconds"
        return bool(self.database.run(sql, row))

    def has_answered(self, key: str, labeller: str) -> bool:
        sql = f"SELECT 1 FROM answers WHERE {_SAME_PERSON}"
        return bool(self.database.run(sql, {"query": key, "labeller": labeller}))

    def answers(self) -> list[Answer]:
        """Those that teach, oldest first: current, about this goal, and not left out."""
        rows = self.database.run(
            f"SELECT query, labeller, ranks, seconds, display_order, {_REVISION} "
            f"FROM {_TEACHING} ORDER BY answers.id"
        )
        return [
            Answer(query, labeller, _tuple(ranks), seconds, _tuple(order), revision)
            for query, labeller, ranks, seconds, order, revision in rows
        ]

    def open_queries(
        self, answers_per_query: AnswersPerQuery, *, filmed: bool = False
    ) -> list[str]:
        """The keys of the queries that still lack answers, oldest first.

        "Can't tell" is an answer. "everyone" is all who are invited, and at least one person.
        `filmed` leaves out queries without videos, which people can't answer.
        """
        lacking, needed = _TOO_FEW_ANSWERS, answers_per_query
        if answers_per_query == "everyone":
            lacking, needed = f"{lacking} OR {_AN_INVITED_LABELLER_IS_MISSING}", 1
        askable = _FOR_PEOPLE if filmed else "NOT copied"
        sql = f"SELECT key FROM queries WHERE {OF_THIS_GOAL} AND {askable} AND ({lacking})"
        return [key for (key,) in self.database.run(f"{sql} ORDER BY id", (needed,))]

    def count_filmed(self) -> int:
        """How many queries this run has made for people, about the current goal."""
        sql = f"SELECT count(*) FROM queries WHERE {OF_THIS_GOAL} AND {_FOR_PEOPLE}"
        return self.database.run(sql)[0][0]

    def copy_from(self, source: Store, key_prefix: str) -> None:
        """Take over the answers that teach in another store. Their queries aren't asked again.

        An answer that came through another source already counts once.
        """
        other, known = source.database, {self.digest(key): key for key in self.keys()}
        with self.database.transaction():
            # Read first, so that a run still being labelled can't leave an answer without a query.
            answers = other.run(
                "SELECT query, labeller, ranks, seconds, display_order, answered_at "
                f"FROM {_TEACHING} ORDER BY answers.id"
            )
            new_keys = {key: key_prefix + key for key, *_ in answers}
            for key, step, made_at in other.run(
                "SELECT key, step, created_at FROM queries ORDER BY id"
            ):
                if key not in new_keys or self.has_query(new_keys[key]):
                    continue
                if same := known.get(source.digest(key)):
                    new_keys[key] = same
                    continue
                self.database.insert(
                    "queries", key=new_keys[key], step=step, created_at=made_at, copied=True
                )
                self._copy_clips(other, key, new_keys[key])
            for key, *rest in answers:
                self.database.run(
                    "INSERT INTO answers (query, labeller, ranks, seconds, display_order, "
                    "answered_at) VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
                    (new_keys[key], *rest),
                )

    def digest(self, key: str) -> bytes:
        """Runs with one seed can make the same query, so when it was made counts too."""
        [(made_at,)] = self.database.run("SELECT created_at FROM queries WHERE key = ?", (key,))
        shown = b"".join(clip.observations.tobytes() for clip in self.clips(key))
        return hashlib.sha256(made_at.encode() + shown).digest()

    def close(self) -> None:
        self.database.close()

    def _add_clip(self, key: str, position: int, clip: Episode) -> None:
        arrays = {name: np.ascontiguousarray(each) for name, each in clip.arrays().items()}
        self.database.insert(
            "clips",
            query=key,
            position=position,
            steps=len(clip),
            env_return=clip.total_reward,
            terminated=bool(clip.terminated),
            truncated=bool(clip.truncated),
            seed=None
            if clip.seed is None or clip.seed >= 2**63
            else int(clip.seed),  # as SQLite holds
            epsilon=None if clip.epsilon is None else float(clip.epsilon),
            arrays=safetensors.numpy.save(arrays),
        )

    def clips(self, key: str) -> tuple[Episode, ...]:
        rows = self.database.run(
            "SELECT arrays, terminated, truncated, seed, epsilon FROM clips "
            "WHERE query = ? ORDER BY position",
            (key,),
        )
        clips = []
        for blob, terminated, truncated, seed, epsilon in rows:
            arrays: Any = safetensors.numpy.load(blob)
            ending: Any = {"terminated": bool(terminated), "truncated": bool(truncated)}
            clips.append(Episode(**arrays, **ending, seed=seed, epsilon=epsilon))
        return tuple(clips)

    def _copy_clips(self, other: Database, key: str, new_key: str) -> None:
        for table in ("clips", "videos"):
            for _, *rest in other.run(f"SELECT * FROM {table} WHERE query = ?", (key,)):
                sql = f"INSERT INTO {table} VALUES (?{', ?' * len(rest)})"
                self.database.run(sql, (new_key, *rest))


def _tuple(text: str | None) -> tuple | None:
    return None if text is None else tuple(json.loads(text))
