"""Parameters that several commands share."""

from typing import Annotated

import typer

Store = Annotated[str, typer.Argument(metavar="STORE", help="The store's folder.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
