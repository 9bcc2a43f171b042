"""The suite as a folder, for a solver in any language.

FOLDER/NAME.mat             an instance, in any of the formats
FOLDER/answers/NAME.mat     its answer, or a variable `skip` alone that says why there is none
FOLDER/earlier/NAME.mat     optionally, the answer of a run that was stopped sooner
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mtlopt.core.progress_bar import progress_bar
from mtlopt.exchange.instances import (
    ANSWER_SUFFIXES,
    SUFFIXES,
    is_instance,
    load_instance,
    read_candidate,
    save_instance,
)
from mtlopt.verification.cases import cases_of, instance
from mtlopt.verification.outcomes import Outcome, SuiteReport
from mtlopt.verification.report import Verdict
from mtlopt.verification.samples import Build, Options
from mtlopt.verification.verdict import verify

ANSWERS, EARLIER = "answers", "earlier"

_RUN_FURTHER = (
    f"It may have stopped early. To find out, rename {ANSWERS} to {EARLIER}, and fill {ANSWERS} "
    "again from runs ten times as long."
)


def write_suite(
    build: Build, folder: Path, suffix: str, *, seed: int, shared: bool, options: Options
) -> list[Path]:
    """Into a new or empty folder, since an old answer could pass for one that never came."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ValueError(f"cannot write the suite to {folder}: it must be a new or empty folder")
    problems = {}
    for number, case in enumerate(cases_of(build, shared=shared), start=1):
        name = f"{number:02}-{re.sub(r'[^a-z0-9-]+', '-', case.name)}{suffix}"
        try:
            problems[folder / name] = instance(build, case, seed, options).problem
        except ValueError as error:  # such as three clusters of one task
            refusal = error
    if not problems:
        raise refusal
    (folder / ANSWERS).mkdir(parents=True)
    for path, problem in problems.items():
        save_instance(problem, path)
    return list(problems)


def judge_folder(
    folder: Path, tol: float, time_limit: float | None = None, extra: Options | None = None
) -> SuiteReport:
    """An answer that is missing or cannot be read fails. `extra` is added to every answer."""
    instances = {name: path for name, path in _files(folder, SUFFIXES).items() if is_instance(path)}
    if not instances:
        raise ValueError(f"{folder} holds no instance: write some with 'mtlopt suite'")
    answers, earlier = (_files(folder / name, ANSWER_SUFFIXES) for name in (ANSWERS, EARLIER))
    if not answers.keys() & instances.keys():
        example = folder / ANSWERS / next(iter(instances.values())).name
        raise ValueError(f"{folder} holds no answer: save each as, for example, {example}")
    outcomes, skipped = [], {}
    with progress_bar("instances", len(instances)) as line:
        for name, path in line.counting(instances.items()):
            problem = load_instance(path)
            try:
                if name not in answers:
                    raise ValueError(f"there is no {ANSWERS}/{path.name}")
                answer = with_extra(read_candidate(answers[name]), extra)
                if isinstance(answer, Mapping) and answer.keys() - set(extra or ()) == {"skip"}:
                    skipped[name] = " ".join(map(str, np.ravel(answer["skip"])))
                    continue
                before = (
                    [with_extra(read_candidate(earlier[name]), extra)] if name in earlier else []
                )
                report = verify(problem, answer, tol, earlier=before, time_limit=time_limit)
            except ValueError as error:
                outcomes.append(Outcome(name, Verdict.FAIL, f"Its answer cannot be read: {error}."))
            else:
                outcomes.append(Outcome.of(name, report, _RUN_FURTHER))
    return SuiteReport(str(folder), tuple(outcomes), skipped=skipped)


def with_extra(answer: Any, extra: Options | None) -> Any:
    """An answer with some more names. A lone array is W."""
    if not extra:
        return answer
    return {**(answer if isinstance(answer, Mapping) else {"W": answer}), **extra}


def _files(folder: Path, suffixes: tuple[str, ...]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in sorted(folder.glob("[!.]*")):
        if path.suffix.lower() in suffixes and path.is_file():
            if path.stem in files:
                raise ValueError(f"{folder} holds both {files[path.stem].name} and {path.name}")
            files[path.stem] = path
    return files
