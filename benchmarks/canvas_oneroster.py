"""Time the connectors `canvas` and `oneroster`: the first import, and the next night's.

Each student takes 5 courses of 25 students, with 10 graded items each. Canvas is the tests' mock on loopback,
so its times exclude a real server's latency; the count of requests shows what that adds.
"""

import os
import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import REPOSITORY, measure_command, parse_options, print_header, print_row

sys.path.append(str(REPOSITORY / "tests"))
from helpers import canvas_server
from helpers import oneroster_bundle as oneroster

COURSES_PER_STUDENT, CLASS_SIZE, ITEM_COUNT = 5, 25, 10
DUE_TIMES = [f"2026-10-{3 * index + 1:02}T16:00:00Z" for index in range(ITEM_COUNT)]


def generate_classes(student_count: int) -> Iterator[tuple[int, list[int]]]:
    """Yield each class's id and its students, out of `student_count`."""
    generator = random.Random(0)
    for round_index in range(COURSES_PER_STUDENT):
        students = generator.sample(range(student_count), student_count)
        for start in range(0, student_count, CLASS_SIZE):
            yield round_index * student_count + start, students[start : start + CLASS_SIZE]


def print_cost(label: str, workspace: Path, *arguments: object, requests: list[str] | None = None) -> None:
    """Run the command `arguments` in `workspace`, and print its cost. Clear the server's `requests`."""
    cost = measure_command([sys.executable, "-m", "eduwatch", "-w", workspace, *arguments])
    store_megabytes = sum(file.stat().st_size for file in workspace.glob("eduwatch.db*")) / 1e6
    print_row(label, cost.seconds, cost.megabytes, store_megabytes, len(requests) if requests else "")
    if requests:
        requests.clear()


def create_courses(student_count: int) -> list[canvas_server.Course]:
    """Return the mock's courses for `student_count` students."""
    courses = []
    for class_id, students in generate_classes(student_count):
        course = canvas_server.Course(class_id, f"Course {class_id}")
        course.add_teacher(student_count + class_id, f"t{class_id}@example.edu")
        for student in students:
            course.add_student(student, last_activity_at="2026-10-31T12:00:00Z")
        for index, due in enumerate(DUE_TIMES):
            assignment = course.add_assignment(class_id * ITEM_COUNT + index, f"Essay {index}", due)
            for student in students:
                course.add_submission(student, assignment, (student + index) % 20)
        courses.append(course)
    return courses


def measure_canvas(workspace: Path, student_count: int) -> None:
    """Print the costs of a Canvas with `student_count` students, in the new `workspace`."""
    os.environ["CANVAS_TOKEN"] = canvas_server.TOKEN
    with canvas_server.start_canvas_server(create_courses(student_count)) as server:
        init_arguments = ["init", "--connector", "canvas", "--set", f"url={server.url}"]
        print_cost("Canvas: init", workspace, *init_arguments, requests=server.requests)
        print_cost("Canvas: first import", workspace, "import", requests=server.requests)
        for course in server.courses.values():
            course.submissions[0]["score"] += 0.5
        print_cost("Canvas: next night", workspace, "import", requests=server.requests)


def create_bundle_files(student_count: int) -> dict[str, list[dict]]:
    """Return the rows of a bundle with `student_count` students."""
    files: dict[str, list[dict]] = {
        "users": [oneroster.create_user(f"s{index}", "student") for index in range(student_count)],
        **{name: [] for name in ("classes", "enrollments", "lineItems", "results")},
    }
    for class_id, students in generate_classes(student_count):
        files["classes"].append({"sourcedId": class_id, "title": f"Course {class_id}"})
        files["users"].append(oneroster.create_user(f"t{class_id}", "teacher"))
        files["enrollments"].append(oneroster.create_enrollment(f"t{class_id}", class_id, "teacher"))
        files["enrollments"] += [oneroster.create_enrollment(f"s{student}", class_id) for student in students]
        for index, due in enumerate(DUE_TIMES):
            item = f"i{class_id}-{index}"
            files["lineItems"].append(oneroster.create_line_item(item, class_id, f"Essay {index}", due))
            files["results"] += [
                oneroster.create_result(f"s{student}", item, (student + index) % 20) for student in students
            ]
    return files


def measure_oneroster(workspace: Path, student_count: int) -> None:
    """Print the costs of a bundle with `student_count` students, in the new `workspace`."""
    files, path = create_bundle_files(student_count), workspace.with_suffix(".zip")
    oneroster.write_bundle(path, files, version="1.2")
    print_cost("OneRoster: init", workspace, "init", path)
    print_cost("OneRoster: first import", workspace, "import")
    print_cost("OneRoster: no new bundle", workspace, "import")
    corrections = [result | {"score": 20} for result in files["results"][::100]]
    oneroster.write_bundle(path, {"results": corrections}, "delta", "1.2")
    print_cost("OneRoster: delta of 1%", workspace, "import")


def main() -> None:
    student_count = 2_000 if parse_options(__doc__).quick else 20_000
    print(f"{student_count:,} students, {student_count * COURSES_PER_STUDENT * ITEM_COUNT:,} results")
    print_header("Command", "Seconds", "Peak MB", "Store MB", "Requests")
    with tempfile.TemporaryDirectory() as directory:
        measure_oneroster(Path(directory, "oneroster"), student_count)
        measure_canvas(Path(directory, "canvas"), student_count)


if __name__ == "__main__":
    main()
