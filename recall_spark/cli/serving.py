"""The commands that use the champion, without Spark or MLflow."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from recall_spark.cli.commands import Reply, run_stages, settings_from
from recall_spark.cli.listing import listing, printable
from recall_spark.errors import ConfigError

if TYPE_CHECKING:
    from recall_spark.nightly.published import Published

LENGTH = 10


def add_commands(add: Callable[..., ArgumentParser]) -> None:
    summary = "print the champion's list for a user or a history; with neither, write every user's list unpublished"
    for_user = add("recommend", summary, recommend)
    for_user.add_argument("--user", metavar="ID")
    for_user.add_argument("--history", nargs="+", metavar="ID", help="item ids, oldest first")
    for_item = add("similar", "print the items that the champion finds most like one item", similar)
    for_item.add_argument("item", help="an item id")
    for command in (for_user, for_item):
        command.add_argument("-k", type=int, help=f"the list's length; default: {LENGTH}")
        command.add_argument("--exclude", nargs="+", metavar="ID", help="never these items")
        command.add_argument("--available", nargs="+", metavar="ID", help="only these items")
    add("export", "write the champion's vectors as Parquet and its user tower as ONNX", export).add_argument("folder")


def recommend(options: Namespace) -> Reply:
    if options.user is None and options.history is None:
        if options.k is not None or options.exclude or options.available:
            raise ConfigError("-k, --exclude and --available need --user or --history; for all users, set recommend.k")
        return run_stages(options)
    subject = "this history" if options.user is None else f"user {options.user}"
    return _ask(options, {"user_id": options.user, "history": options.history}, f"Recommended for {subject}")


def similar(options: Namespace) -> Reply:
    return _ask(options, {"similar_to": options.item}, f"Similar to item {options.item}")


def export(options: Namespace) -> Reply:
    champion = _champion(options)
    from recall_spark.exporting.export import export_model
    from recall_spark.storage import locate

    files = [str(path) for path in export_model(champion.model, champion.users, locate(options.folder))]
    lines = [f"Exported {champion.title}:", *(f"  {path}" for path in files)]
    return Reply({"model_version": champion.version, "files": files}, "\n".join(lines))


def _ask(options: Namespace, request: dict[str, Any], heading: str) -> Reply:
    champion = _champion(options)
    from recall_spark.retrieval.recommender import Recommender

    user_id, k = request.get("user_id"), LENGTH if options.k is None else options.k
    recommender = Recommender(champion.model, champion.users, only_users=[] if user_id is None else [user_id])
    answer = recommender.answer([request | {"exclude": options.exclude, "available": options.available}], k)
    items = [
        row | {"title": title}
        for row, title in zip(
            answer[["rank", "item_id", "score"]].to_dict("records"), recommender.titles(answer["item_id"]), strict=True
        )
    ]
    given = request.get("history") or ([request["similar_to"]] if "similar_to" in request else [])
    unknown = [item_id for item_id in given if not len(recommender.numbers([item_id]))]
    source = answer["source"].iloc[0] if items else None
    if source == "similar" and (title := recommender.titles(given)[0]):
        heading += f" ({title})"
    notes = [f"{heading}, by {champion.title}"]
    if user_id is not None and recommender.users.find(user_id) is None:
        notes.append(f"The model does not know user {user_id}.")
    if unknown:
        notes.append(f"The model does not know these items: {', '.join(unknown)}")
    if source == "popular":
        notes.append("It has nothing to go by, so these are the most popular items.")
    data = {"model_version": champion.version, "source": source, "unknown_items": unknown, "items": items}
    return Reply(data, "\n".join([*map(printable, notes), "", listing(items)]))


def _champion(options: Namespace) -> "Published":
    # No event is read, but a configuration with a look-back is only valid with a date.
    settings = settings_from(options, as_of=datetime.now(UTC).date())
    from recall_spark.nightly.published import find_published

    return find_published(settings)
