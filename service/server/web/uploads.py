"""The upload page, which leads from a file to a job on it."""

from flask import Response

from service.datasets.tables.preview import preview_columns
from service.server.api.backend import get_backend
from service.server.api.request_body import read_body
from service.server.api.responses import make_json_response
from service.server.web.examples import UPLOAD_PARAMETERS, load_examples
from service.server.web.pages import pages, render_page

COLUMN_DESCRIPTIONS = {
    "episode": "Groups the rows of one customer, ticket or run",
    "step": "Orders an episode's rows, counting up by one",
    "timestamp": "Orders an episode's rows by time",
    "state": "What was known before acting. Required; may be several columns",
    "action": "What was done. Required for a recommendation",
    "reward": "The gain of the step, to maximize. This or cost is required",
    "cost": "The loss of the step, to minimize",
    "next_state": "The state after the step",
    "terminated": "True on the last row of an episode that ended",
    "truncated": "True on the last row of an episode that was cut off",
    "done": "True on the last row of an episode that ended or was cut off",
    "propensity": "The probability with which the logged action was chosen",
    "probability": "The probability of the outcome, in a transition table",
}


@pages.get("/upload")
def show_upload() -> Response:
    return render_page(
        "upload.html",
        examples=[example for example in load_examples().values() if example.group == "log"],
        upload_parameters=UPLOAD_PARAMETERS,
        column_descriptions=COLUMN_DESCRIPTIONS,
    )


@pages.post("/upload/columns")
def list_file_columns() -> Response:
    """List the columns of the file in the request body, without storing it."""
    columns = preview_columns(read_body(), get_backend().settings)
    return make_json_response([column._asdict() for column in columns])
