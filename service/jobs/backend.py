"""The services of one API process."""

from service.jobs.alias_service import AliasService
from service.jobs.dataset_service import DatasetService
from service.jobs.job_service import JobService
from service.jobs.long_poll import LongPollRegistry
from service.jobs.monitoring import MonitoringService
from service.jobs.queue import Queue
from service.jobs.repository import ResultRepository
from service.jobs.submission import Submitter
from service.jobs.sweep_service import SweepService
from service.settings import Settings
from service.storage.database import Database
from service.storage.outage import OutageLogger

CACHE_BYTES = 256 * 2**20


class Backend:
    """Services that share one connection pool, queue and cache. Create it after forking."""

    def __init__(self, settings: Settings) -> None:
        database = Database(settings.database_url.get_secret_value())
        queue = Queue(database)
        self.settings = settings
        self.repository = ResultRepository(database, settings, CACHE_BYTES)
        self.long_polls = LongPollRegistry(queue.job_finished, settings.max_waiting_clients)
        self.submitter = Submitter(self.repository, queue)
        self.jobs = JobService(database, queue, self.long_polls)
        self.sweeps = SweepService(database, queue, self.long_polls)
        self.aliases = AliasService(database)
        self.datasets = DatasetService(self.repository)
        self.monitoring = MonitoringService(database)
        self.outage_logger = OutageLogger()
