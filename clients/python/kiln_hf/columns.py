"""Which of a table's columns are a sample's texts, and which its label."""

import re
from pathlib import Path

from .errors import USAGE, Refusal
from .samples import RawSample, SampleLog
from .tables import Table, is_number, read_table
from .tasks import Task

FIRST_NAMES = {"query", "question", "premise", "sentence1", "question1", "text1", "text_a", "anchor"}
TEXT_NAMES = {"text", "prompt", "sentence", "tokens"}
SECOND_NAMES = {"passage", "document", "doc", "context", "hypothesis", "sentence2", "question2", "text2"}
SECOND_NAMES |= {"text_b", "text_pair", "positive"}
LABEL_NAMES = {"label", "labels", "class", "target", "category", "sentiment", "gold_label"}
OTHER_NAMES = re.compile(r"(.*[_ ])?(id|idx|index|url|date|tags)|[qp]id|docid|")
LABEL_PREFIX = "label="


def _listing(table: Table) -> str:
    return ", ".join(table.names) if table.has_header else f"numbered 1 to {len(table.names)}"


def _find(table: Table, name: str, path: Path) -> int:
    names = [each.casefold() for each in table.names]
    if name.casefold() in names:
        return table.names.index(name) if name in table.names else names.index(name.casefold())
    if name.isdecimal() and 1 <= int(name) <= len(names):
        return int(name) - 1
    raise Refusal(f"{path} has no column '{name}'; its columns are {_listing(table)}", USAGE)


def _named(table: Table, names: set[str], among: list[int] | range) -> list[int]:
    return [index for index in among if table.names[index].casefold() in names]


def _is_category(cells: list[str]) -> bool:
    return len(set(cells)) * 4 <= len(cells) and all(len(cell.split()) <= 2 for cell in cells)


def _holds_text(table: Table, index: int) -> bool:
    name, cells = table.names[index].casefold(), table.column(index)
    if name in FIRST_NAMES | TEXT_NAMES | SECOND_NAMES:
        return bool(cells)
    is_other = name in LABEL_NAMES or OTHER_NAMES.fullmatch(name) or _is_category(cells)
    return not is_other and not all(map(is_number, cells))


def _guess_texts(table: Table, task: Task, path: Path) -> list[int]:
    found = [index for index in range(len(table.names)) if _holds_text(table, index)]
    found = list(range(min(task.texts))) if len(table.names) == min(task.texts) else found
    first, second, plain = (_named(table, names, found) for names in (FIRST_NAMES, SECOND_NAMES, TEXT_NAMES))
    pair = (first or plain) + (second or (plain if first else []))
    if 2 in task.texts and len(pair) == 2:
        return pair
    if len(found) in task.texts and (len(found) == 1 or 1 not in task.texts or not table.has_header):
        return sorted(found, key=lambda index: (index not in first, index in second))
    if 1 in task.texts and len(plain) == 1 and not first + second:
        return plain
    wanted = " or ".join("a text" if count == 1 else "a pair" for count in task.texts)
    raise Refusal(
        f"cannot tell which columns of {path} to use: {task.name} takes {wanted}, and its columns are "
        f"{_listing(table)}. Pick them with --columns, or give another --task",
        USAGE,
    )


def _choose(table: Table, task: Task, picked: list[str], path: Path) -> tuple[list[int], list[int]]:
    """The texts' columns, and the label's if there is one."""
    labels = [
        _find(table, each[len(LABEL_PREFIX) :], path) for each in picked if each.startswith(LABEL_PREFIX)
    ]
    texts = [_find(table, each, path) for each in picked if not each.startswith(LABEL_PREFIX)]
    if len(texts) > 1 and not labels and table.names[texts[-1]].casefold() in LABEL_NAMES:
        labels = [texts.pop()]
    if len(texts) > 1 and not labels and not _holds_text(table, texts[-1]) and task.has_classes:
        labels = [texts.pop()]
    texts = texts or _guess_texts(table, task, path)
    others = [index for index in range(len(table.names)) if index not in texts]
    labels = labels or _named(table, LABEL_NAMES, others) or ([] if table.has_header else others)
    return texts, labels if len(labels) == 1 else []


def read_texts(path: Path, task: Task, columns: str | None, log: SampleLog) -> list[RawSample]:
    """Where a task takes one text, each of several picked columns gives samples of its own."""
    picked = [each.strip() for each in columns.split(",")] if columns is not None else []
    names = {each.removeprefix(LABEL_PREFIX).casefold() for each in picked if not each[-1:].isdecimal()}
    names |= FIRST_NAMES | TEXT_NAMES | SECOND_NAMES | LABEL_NAMES | {"id", "idx"}
    table = read_table(path, names, 1 not in task.texts, log)
    if not table.rows:
        return []
    texts, labels = _choose(table, task, picked, path)
    if len(texts) not in task.texts and task.texts != (1,):
        raise Refusal(f"{task.name} takes {max(task.texts)} columns of text, not {len(texts)}", USAGE)

    samples = []
    for line, cells in table.rows:
        for group in [texts] if len(texts) in task.texts else [[index] for index in texts]:
            if all(cells[index] for index in group):
                label = cells[labels[0]] if labels else None
                samples.append(RawSample(f"line {line}", tuple(cells[i] for i in group), label=label))
            else:
                log.skip(f"line {line}", "a text is missing")
    return samples
