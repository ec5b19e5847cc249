"""A garbage collection may start at any allocation, including one inside the native module.

Which allocation starts it depends on the threshold and on earlier allocations, so these tests vary both. They keep
the protected functions alive, because an allocation from a free list starts no collection.
"""

from support import run_python


def test_decorating_in_many_tasks_exits_cleanly():
    output = run_python("""
        import asyncio, gc, yanagi
        policy = yanagi.Policy()

        async def call(index):
            async def send():
                return await asyncio.sleep(0, 1)

            _allocations = [[] for _ in range(index % 7)]
            return await policy.protect(on=ConnectionError)(send)()

        async def main():
            print(sum(await asyncio.gather(*(call(index) for index in range(2000)))))

        for threshold in (700, 1, 2, 3, 5, 7, 11):
            gc.set_threshold(threshold)
            asyncio.run(main())
    """)
    assert output.split() == ["2000"] * 7


def test_decorating_at_every_allocation_count_exits_cleanly():
    output = run_python("""
        import gc, yanagi
        protect = yanagi.Policy().protect(on=ConnectionError)
        functions = []
        for allocation_count in range(650, 720):
            gc.collect()
            allocations = [{} for _ in range(allocation_count)]
            functions.append(protect(lambda: 1))
            del allocations
        for threshold in range(1, 8):
            gc.set_threshold(threshold)
            functions += [protect(lambda: 1) for _ in range(300)]
        print(sum(function() for function in functions))
    """)
    assert output.split() == ["2170"]
