"""The Gradio app that hosts the views, as a web component. Importing this takes seconds."""

import os
import re
from pathlib import Path
from urllib.parse import urljoin

# Before the import, as Gradio reads it then.
os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"

import gradio as gr
from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse, JSONResponse, PlainTextResponse
from starlette.middleware.base import RequestResponseEndpoint

# All that Gradio needs to show a page. Its uploads, relays and API calls stay out of reach.
_NEEDED = re.compile(r"/(config|gradio_api/info|theme\.css|(assets|static)(/[\w@-][\w@.-]*)+)")

_OWN_FILES = {
    "/": Path(__file__).with_name("static") / "index.html",
    "/gradio.js": Path(gr.__file__).with_name("templates") / "frontend" / "gradio.js",
}


def build_shell() -> FastAPI:
    with gr.Blocks(title="rlhf-ray", analytics_enabled=False) as blocks:
        gr.HTML(
            '<div id="app"></div>',
            apply_default_css=False,
            js_on_load="import(new URL('ui/main.js', location.href));",
        )
    app = FastAPI(openapi_url=None)

    @app.middleware("http")
    async def only_the_page(request: Request, call_gradio: RequestResponseEndpoint) -> Response:
        path = request.scope["path"]
        if path in _OWN_FILES:
            return FileResponse(_OWN_FILES[path])
        # Gradio's own guess at its root lacks the token, which costs a few failed requests.
        if path == "/config" and (page := request.headers.get("Referer")):
            return JSONResponse(blocks.config | {"root": urljoin(page, ".").rstrip("/")})
        if request.method not in ("GET", "HEAD") or not _NEEDED.fullmatch(path):
            return PlainTextResponse("Not found", 404)
        # Compressing Gradio's scripts would take the CPU from training.
        headers = [pair for pair in request.scope["headers"] if pair[0] != b"accept-encoding"]
        request.scope.update(headers=headers, query_string=b"")
        return await call_gradio(request)

    return gr.mount_gradio_app(
        app,
        blocks,
        "/",
        theme=gr.themes.Base(font=["system-ui"], font_mono=["monospace"]),
        footer_links=[],
        run_history=False,
        show_error=False,
        ssr_mode=False,
        enable_monitoring=False,
        pwa=False,
        mcp_server=False,
    )
