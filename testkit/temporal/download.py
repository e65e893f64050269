"""Has Temporal's SDK download its dev server, and leaves that as DIRECTORY/temporal."""

import asyncio
import sys
from pathlib import Path

from temporalio.testing import WorkflowEnvironment


async def download(directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    # The SDK offers the download only as part of a start.
    server = await WorkflowEnvironment.start_local(download_dest_dir=str(directory))
    await server.shutdown()
    next(directory.glob("temporal-*")).rename(directory / "temporal")


asyncio.run(download(Path(sys.argv[1])))
