"""Generate OneRoster CSV bundles."""

import csv
import io
import zipfile

PASSWORD = "Pa55-w0rd"


def create_user(user_id, role, **fields):
    defaults = {
        "enabledUser": "true",
        "identifier": user_id.upper(),
        "givenName": "Ann",
        "familyName": f"Lee-{user_id}",
        "email": f"{user_id}@example.edu",
        "password": PASSWORD,
    }
    return {"sourcedId": user_id, "role": role, **defaults, **fields}


def create_enrollment(user_id, class_id, role="student", **fields):
    ids = {"sourcedId": f"{user_id}-{class_id}", "classSourcedId": class_id, "userSourcedId": user_id}
    return {**ids, "role": role, **fields}


def create_line_item(item_id, class_id, title, due_date):
    fields = {"title": title, "dueDate": due_date, "resultValueMax": 20}
    return {"sourcedId": item_id, "classSourcedId": class_id, **fields}


def create_result(user_id, item_id, score, score_status="fully graded", **fields):
    ids = {"sourcedId": f"{user_id}-{item_id}", "lineItemSourcedId": item_id, "studentSourcedId": user_id}
    return {**ids, "score": score, "scoreStatus": score_status, "comment": "A private remark", **fields}


def mark_deleted(row):
    return row | {"status": "tobedeleted"}


def create_school(student_count=3):
    """Return the rows of each file, for students s1, s2, ... who take History and have marks of 14 to 18."""
    students = [f"s{index + 1}" for index in range(student_count)]
    return {
        "users": [
            create_user("t1", "teacher"),
            create_user("p1", "parent"),
            *(create_user(student, "student") for student in students),
        ],
        "academicSessions": [{"sourcedId": "fall", "startDate": "2026-09-01", "endDate": "2026-12-19"}],
        "classes": [
            {"sourcedId": "c1", "title": "History", "classType": "scheduled", "termSourcedIds": "fall"}
        ],
        "enrollments": [
            create_enrollment("t1", "c1", "teacher", primary="true"),
            *(create_enrollment(student, "c1") for student in students),
        ],
        "lineItems": [
            create_line_item("i1", "c1", "Essay 1", "2026-10-05"),
            create_line_item("i2", "c1", "Essay 2", "2026-10-26"),
        ],
        "results": [
            create_result(student, item, 14 + index % 5)
            for item in ("i1", "i2")
            for index, student in enumerate(students)
        ],
    }


def write_bundle(path, files, mode="bulk", version="1.1"):
    """Write `files` to `path`, a zip file or a directory. Version 1.2 moves users' roles to roles.csv."""
    if version == "1.2" and "users" in files:
        roles = [
            {
                "sourcedId": f"role-{user['sourcedId']}",
                "userSourcedId": user["sourcedId"],
                "role": user["role"],
            }
            | {"status": user.get("status"), "roleType": "primary"}
            for user in files["users"]
            if user["role"]
        ]
        users = [{name: cell for name, cell in user.items() if name != "role"} for user in files["users"]]
        files = files | {"users": users, "roles": roles + files.get("roles", [])}
    files = {name: rows for name, rows in files.items() if rows}
    properties = {"oneroster.version": version} | {f"file.{name}": mode for name in files}
    manifest = [{"propertyName": name, "value": value} for name, value in properties.items()]
    texts = {f"{name}.csv": _format_csv(rows) for name, rows in (files | {"manifest": manifest}).items()}
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, text in texts.items():
                archive.writestr(name, text)
    else:
        path.mkdir(exist_ok=True)
        for name, text in texts.items():
            (path / name).write_text(text, encoding="utf-8", newline="")
    return path


def _format_csv(rows):
    """The columns are in alphabetical order, which is not the specification's."""
    text = io.StringIO()
    writer = csv.DictWriter(text, sorted({name for row in rows for name in row}))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
