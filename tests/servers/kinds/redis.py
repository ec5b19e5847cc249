import os

from .process import HOST, Process


class Redis(Process):
    ready_text = "Ready to accept connections"
    user = None

    @property
    def url(self):
        return f"redis://{HOST}:{self.port}/0"

    def build_command(self):
        return [os.environ.get("REDIS_SERVER", "redis-server"), "--bind", HOST, "--port", str(self.port), "--save", ""]
