"""A Django view with a module-level store, under Django's test runner. Usage: django_project.py BACKEND URL."""

import sys
from urllib.parse import urlsplit

import django
from django.conf import settings
from django.db import connection, models, transaction
from django.http import JsonResponse
from django.test import TestCase
from django.test.runner import DiscoverRunner
from django.urls import path

from yanagi import Idempotency
from yanagi.stores import PostgresStore, SQLiteStore

backend, url = sys.argv[1], urlsplit(sys.argv[2])
database = {"ENGINE": f"django.db.backends.{backend}", "NAME": "postgres", "ATOMIC_REQUESTS": True}
server = {"USER": url.username, "HOST": url.hostname, "PORT": url.port}
settings.configure(DATABASES={"default": database | server}, ROOT_URLCONF=__name__, SECRET_KEY="test")
django.setup()

store = (PostgresStore if backend == "postgresql" else SQLiteStore)(connection)
once = Idempotency("credit", store=store)


class Credit(models.Model):
    class Meta:
        app_label = "bank"


@once.protect(key=lambda key: key, transaction=lambda key: transaction.atomic())
def add_credit(key):
    return Credit.objects.create().pk


def handle_request(request, key):
    credit_id = add_credit(key)
    if request.POST:
        raise ConnectionError
    return JsonResponse({"id": credit_id})


urlpatterns = [path("<key>", handle_request)]


class CreditTest(TestCase):
    @classmethod
    def setUpClass(cls):
        with connection.schema_editor() as editor:
            editor.create_model(Credit)
        if backend == "postgresql":
            store.create_table()
        super().setUpClass()

    def test_retried_request_adds_one_credit(self):
        with self.assertRaises(ConnectionError), self.assertLogs("django.request"):
            self.client.post("/k", {"fail": 1})
        assert Credit.objects.count() == 0
        responses = [self.client.post("/k").json() for _ in range(2)]
        assert responses == [{"id": Credit.objects.get().pk}] * 2


sys.exit(DiscoverRunner(verbosity=0, interactive=False).run_tests([__name__]))
