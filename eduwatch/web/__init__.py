"""The console: pages on which counsellors answer and auditors review."""

from flask import Flask

from eduwatch.service.config_reloader import ConfigReloader
from eduwatch.web import (
    audit_log_views,
    authentication,
    middleware,
    overview_views,
    referral_views,
    request_context,
    response_views,
    review_views,
    student_views,
    verification_views,
)
from eduwatch.web.roster_index import RosterIndexCache


def create_app(config_reloader: ConfigReloader) -> Flask:
    """Create the Flask application; `config_reloader` supplies each request's config."""
    app = Flask(__name__)
    request_context.register_request_context(
        app, config_reloader.workspace_directory, config_reloader.get_config
    )
    middleware.register_middleware(app)
    app.extensions |= {
        "link_rate_limiter": authentication.LinkRateLimiter(),
        "verifier": verification_views.Verifier(config_reloader.workspace_directory),
        "roster_index": RosterIndexCache(),
        "config_reloader": config_reloader,
    }
    for module in (
        authentication,
        student_views,
        response_views,
        referral_views,
        overview_views,
        review_views,
        audit_log_views,
        verification_views,
    ):
        app.register_blueprint(module.blueprint)
    return app
