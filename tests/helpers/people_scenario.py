"""Instructors and a manager for the console's scenario."""

from helpers.cli import get_text_body, read_outbox, write_files

ENROLMENTS = """id,subject,teacher,ends
S-101,Algebra,Tess Lane <Tess@example.edu>,
S-104,Algebra,"tess@example.edu; uma@example.edu",
S-106,Algebra,tess@example.edu,
S-107,Algebra,tess@example.edu,2001-01-01
S-108,Geometry,vic@example.edu,
S-102,Geometry,To be announced,
"""
SOURCE = """
[sources.classes]
kind = "enrolments"
path = "classes.csv"
student = "id"
course = "subject"
instructor = "teacher"
ends = "ends"

"""


def add_people(builder):
    """Add the manager "dean" and `ENROLMENTS` to the workspace of `builder`, and import them."""
    write_files(builder.directory, {"classes.csv": ENROLMENTS})
    builder.edit_file("eduwatch.toml", "[features]", f"{SOURCE}[features]")
    builder.edit_file("eduwatch.toml", "auditors =", 'managers = ["dean@example.edu"]\nauditors =')
    builder("import")
    return builder


def submit_referral(builder, client, student_id, note="Seems exhausted", **values):
    """Post the referral form as `client`, for `student_id` in Algebra."""
    form = {
        "student": f"{builder.get_student_key(student_id)} Algebra",
        "category": "wellbeing",
        "note": note,
    }
    return client.post("/refer", **form | values)


def find_messages(builder, text):
    """Return the messages in the outbox whose text contains `text`."""
    return [message for message in read_outbox(builder.directory) if text in get_text_body(message)]
