"""The Gradio app that hosts the views in ui/. Importing this takes seconds."""

import os
import re

# Before the import, as Gradio reads it then.
os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"

import gradio as gr
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from starlette.middleware.base import RequestResponseEndpoint

# All that Gradio needs to show a page. Its uploads, file and URL relays and API stay out of reach.
_NEEDED = re.compile(r"/(|config|theme\.css|(assets|static)(/[\w@-][\w@.-]*)+)")

# Only the browser knows the address it used: a proxy may hide both the host and a path prefix.
_HEAD = """
<script>gradio_config.root = new URL(".", location.href).href.slice(0, -1);</script>
<link rel="icon" href="ui/icon.svg" />
<link rel="stylesheet" href="ui/page.css" />
"""
_GRADIOS_OWN_HEAD = re.compile(
    r'<link rel="manifest"[^>]*>|<meta\s+(property="og|name="twitter):[^>]*>'
    r"|<script>\s*\(\(\) => \{(?:(?!</script>).)*iframeResizer.*?</script>",
    re.DOTALL,
)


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
        if request.method not in ("GET", "HEAD") or not _NEEDED.fullmatch(path):
            return PlainTextResponse("Not found", 404)
        # Compressing Gradio's scripts would take the CPU from training, and hide the HTML from us.
        headers = [pair for pair in request.scope["headers"] if pair[0] != b"accept-encoding"]
        request.scope.update(headers=headers, query_string=b"")
        response = await call_gradio(request)
        if path != "/" or response.status_code != 200:
            return response
        chunks = [chunk async for chunk in response.body_iterator]  # type: ignore[attr-defined]
        html = _GRADIOS_OWN_HEAD.sub("", b"".join(chunks).decode())
        return HTMLResponse(html.replace("</head>", f"{_HEAD}</head>", 1))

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
