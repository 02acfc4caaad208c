"""The reaper process: recovers jobs whose lease has expired or whose queue message was lost."""

import contextlib
import time

from service.jobs.queue import Queue
from service.jobs.recovery import MessageResender, requeue_abandoned
from service.settings import Settings
from service.storage.database import Database
from service.storage.driver_errors import DATABASE_ERRORS
from service.storage.outage import OutageLogger

RECOVERY_INTERVAL_SECONDS = 1.5
MIN_HEALTHY_ROUNDS = 2


def run_recovery_loop(settings: Settings) -> None:
    """Recover jobs forever, and touch `settings.health_file` after each successful round."""
    database = Database(settings.database_url.get_secret_value())
    queue, outage_logger = Queue(database), OutageLogger()
    resender, healthy_rounds = MessageResender(database, queue), 0
    while True:
        time.sleep(RECOVERY_INTERVAL_SECONDS)
        try:
            resender.resend()
            # After an outage, live workers need time to renew their leases.
            if healthy_rounds >= MIN_HEALTHY_ROUNDS:
                requeue_abandoned(database, queue, settings)
                outage_logger.record_recovery()
        except DATABASE_ERRORS as error:
            outage_logger.record_failure(error)
            healthy_rounds = 0
        else:
            healthy_rounds += 1
            if settings.health_file:
                with contextlib.suppress(OSError):
                    settings.health_file.touch()
