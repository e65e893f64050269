"""A workflow of your own, in Temporal's Python SDK, that runs its steps in Sandstep.

Usage: caller.py CONNECTION IMAGE BRANCH, with `sandstep-temporal worker` running.
"""

import asyncio
import json
import os
import sys
import uuid
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import ActivityError, ApplicationError
from temporalio.worker import Worker

Object = dict[str, Any]


async def step(activity: str, fields: Object, queue: str) -> Object:
    """A step's output; or its error's code, once Temporal has no more tries for it."""
    try:
        output: Object = await workflow.execute_activity(
            activity,
            fields,
            task_queue=queue,
            start_to_close_timeout=timedelta(hours=1),
            # Without this, neither a cancel nor the loss of a worker is noticed.
            heartbeat_timeout=timedelta(seconds=30),
            retry_policy=RetryPolicy(maximum_attempts=3),
        )
    except ActivityError as error:
        if not isinstance(error.cause, ApplicationError):
            raise
        return {"error": error.cause.type, "retryable": not error.cause.non_retryable}
    return output


@workflow.defn
class Steps:
    @workflow.run
    async def run(self, steps: list[tuple[str, Object]], queue: str) -> list[Object]:
        return [await step(activity, fields, queue) for activity, fields in steps]


async def run(steps: list[tuple[str, Object]]) -> list[Object]:
    settings = ClientConfig.load_client_connect_config()
    settings.setdefault("target_host", "localhost:7233")
    client = await Client.connect(**settings)
    sandstep, own = os.environ.get("TEMPORAL_TASK_QUEUE", "sandstep"), f"caller-{uuid.uuid4()}"
    async with Worker(client, task_queue=own, workflows=[Steps]):
        outputs: list[Object] = await client.execute_workflow(
            Steps.run, args=[steps, sandstep], id=own, task_queue=own
        )
    return outputs


def main(connection: str, image: str, branch: str) -> None:
    common = {"image": image, "request": {"repoId": connection}}
    echo = {"command": 'echo "$CONTAINER_STEP_INPUT"', "inputs": {"order": 9007199254740993}}
    stamp = {"command": "date >stamp.txt", "branch": branch}
    steps = [("runContainerStep", common | echo), ("runShellStep", common | stamp)]
    print(json.dumps(asyncio.run(run(steps))))


if __name__ == "__main__":
    main(*sys.argv[1:])
