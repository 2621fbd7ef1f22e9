"""Puts the API and the console together, and turns their failures into answers."""

from importlib.resources import files
from time import time

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from drainlog.audit.lookup import NotFound, UnknownName
from drainlog.errors import BadInput, Unreachable
from drainlog.model.units import SECOND
from drainlog.store.database import Connection
from drainlog.store.log import cluster_names
from drainlog.web import api, openapi, pages, stream
from drainlog.web.guard import Problem, guarded, refusal, wants_json
from drainlog.web.lanes import Lane
from drainlog.web.params import TIMES, BadParameter, Params, parse, relink
from drainlog.web.server import healthz

TABLE_QUERIES = 4  # at once, like the next two
EXPLANATIONS = 2
FOLDS = 1  # each holds a whole cluster in memory

_STATIC = {"console.css": "text/css", "live.js": "text/javascript", "icon.svg": "image/svg+xml"}
_encode = msgspec.json.Encoder(decimal_format="number").encode


def console_app(url: str, cluster: str, host: str, token: str | None) -> web.Application:
    tables = Lane(url, TABLE_QUERIES)
    explanations, folds = Lane(url, EXPLANATIONS, threaded=True), Lane(url, FOLDS, threaded=True)
    last_known: list[str] = []  # the clusters, for error pages, which do not ask the database

    def handler(route: api.Route) -> Handler:
        takes = route.takes

        async def handle(request: web.Request) -> web.Response:
            now = int(time() * SECOND)
            is_page = not wants_json(request)
            query = [item for item in request.query.items() if not (is_page and item[0] in request.match_info)]
            params = parse(takes, [*request.match_info.items(), *query], now, lenient=is_page)
            params.cluster = params.cluster or cluster
            if is_page and any(":" not in (request.query.get(name) or ":") for name in TIMES):
                raise web.HTTPFound(relink(request.path, params))  # the address bar always holds a lasting link

            async def answer(conn: Connection) -> web.Response:
                known = last_known[:] = await cluster_names(conn)
                if route.path.endswith("/fleet") and params.cluster not in known:  # it needs no cluster of its own
                    params.cluster = next(iter(known), params.cluster)
                elif params.cluster not in known:
                    raise _UnknownCluster(params.cluster, known)
                visit = api.Visit(conn, params.cluster, known, now, request.path)
                switched = is_page and pages.SWITCHED in request.query
                reply = await (_with_what_applies(route, visit, params) if switched else route.answer(visit, params))
                if isinstance(reply, str):
                    return web.Response(text=reply, content_type="text/html")
                return web.Response(body=_encode(reply), content_type="application/json")

            past = getattr(params, "at", None) is not None or route.answer is api.cluster
            return await (tables if not route.may_fold else folds if past else explanations).run(answer)

        return handle

    @web.middleware
    async def failures(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            return await handler(request)
        except NotFound as error:
            status, problem = 404, Problem(str(error), _blamed(request.path, error), error.nearest)
        except BadInput as error:
            status, problem = 400, Problem(str(error), error.parameter if isinstance(error, BadParameter) else None)
        except Unreachable as error:
            status, problem = 503, Problem(str(error))
        except web.HTTPNotFound:
            status, problem = 404, Problem("there is no such page or route. /openapi.json lists the routes.")
        except web.HTTPMethodNotAllowed:
            reply = refusal(request, 405, Problem("this API only reads. Use GET."))
            reply.headers["Allow"] = "GET"
            return reply
        except (web.HTTPException, ConnectionError):  # a redirect, or a client that has left
            raise
        except Exception:
            if request.writer.output_size:  # a stream has begun, and cannot be taken back
                raise
            request.app.logger.exception("%s could not be answered", request.path)
            status, problem = 500, Problem("this failed, which is a bug. drainlog's output has the traceback.")
        if wants_json(request):
            return refusal(request, status, problem)
        text = pages.failure(status, problem, request.path, dict(request.query), cluster, last_known)
        return web.Response(status=status, text=text, content_type="text/html")

    app = guarded(host, token)
    app.middlewares.append(failures)
    app.add_routes(web.get(route.path, handler(route)) for route in (*api.ROUTES, *pages.ROUTES))
    app.router.add_get(stream.PATH, stream.Streams(url, cluster).follow, allow_head=False)
    app.add_routes([web.get("/openapi.json", _specification), web.get("/static/{name}", _static)])
    app.router.add_get("/healthz", healthz)
    return app


class _UnknownCluster(UnknownName):
    def __init__(self, name: str, known: list[str]) -> None:
        super().__init__("cluster", name, known)
        self.nearest = self.nearest or known[: pages.MAX_CLUSTERS]


def _blamed(path: str, error: NotFound) -> str:
    """The parameter that held the name."""
    if error.what != "cluster" and path.endswith("/explain"):
        return "subject"
    return "id" if error.what == "drain" else error.what


async def _with_what_applies(route: api.Route, visit: api.Visit, params: Params) -> object:
    """Answers a page that was reached from another cluster's, without each name or time that this one lacks."""
    while True:
        try:
            return await route.answer(visit, params)
        except (NotFound, BadParameter) as error:
            name = _blamed(visit.path, error) if isinstance(error, NotFound) else error.parameter
            if name == "id" or getattr(params, name, None) is None:
                raise
            setattr(params, name, None)
            visit = visit._replace(left_out=(*visit.left_out, error.problem))


async def _specification(_: web.Request) -> web.Response:
    return web.Response(body=openapi.document(), content_type="application/json")


async def _static(request: web.Request) -> web.Response:
    name = request.match_info["name"]
    if name not in _STATIC:
        raise web.HTTPNotFound
    text = files("drainlog.web").joinpath("static", name).read_text("utf-8")
    return web.Response(text=text, content_type=_STATIC[name], headers={"Cache-Control": "private, max-age=300"})
