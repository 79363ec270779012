"""Runs each script in its own copy of one prepared session, all at once.

python forks.py SETUP SCRIPT...
"""

import asyncio
import sys

from glovebox_sdk import AsyncClient, AsyncSession


async def attempt(copy: AsyncSession, script: str) -> str:
    async with copy:
        result = await copy.run(script, timeout=600)
        return f"status {result.exit.code}: {result.stdout!r}"


async def main(setup: str, *scripts: str) -> None:
    async with AsyncClient() as client, await client.create_session() as session:
        if (prepared := await session.run(setup)).exit.code:
            raise RuntimeError(f"the setup failed: {prepared.stderr!r}")
        copies = await session.fork(len(scripts))
        for line in await asyncio.gather(*map(attempt, copies, scripts)):
            print(line)


asyncio.run(main(*sys.argv[1:]))
