"""The files in `fixtures/version-2/`: new fits of version 1's cases, in both forms and pickled.

They are a promise to users: never write them again. Run this module to add a new case's files.
"""

import json
import pickle

from tests.model import version_1

CASES = ("classes", "early stopping", "imported", "many categories", "missing", "quantiles")
FOLDER = version_1.FOLDER.with_name("version-2")


def path_of(case, ending):
    return FOLDER / version_1.path_of(case, ending).name


def save(case):
    model = version_1.fitted(case)
    for form in ("json", "ubj"):
        model.save_model(path_of(case, form))
    path_of(case, "pickle").write_bytes(pickle.dumps(model.get_booster()))
    expected = {
        "estimator": version_1.predictions(case, model),
        "booster": version_1.predictions(case, model.get_booster()),
    }
    path_of(case, "predictions").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for case in CASES:
        if not path_of(case, "json").exists():
            save(case)
