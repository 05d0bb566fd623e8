/* The head and style sheet of every HTML page. */
#include "report/markup.h"

static const char head[] =
    "<!doctype html><html lang=en><meta charset=utf-8>"
    "<meta name=viewport content='width=device-width,initial-scale=1'>"
    "<meta http-equiv=Content-Security-Policy content=\"default-src 'none';style-src "
    "'unsafe-inline';img-src data:\">\n";

static const char style[] =
    ":root{color-scheme:light dark;--ink:#1c2128;--soft:#5b6470;--line:#d9dee4;--page:#fff;"
    "--card:#f5f7f9;--good:#17803d;--warn:#a15c00;--bad:#c22b2b;--blue:#3b7dd8}"
    "@media(prefers-color-scheme:dark){:root{--ink:#e4e8ed;--soft:#9aa4b0;--line:#363d46;"
    "--page:#14181d;--card:#1e242b;--good:#4cc274;--warn:#e0a030;--bad:#f07070}}"
    "body{font:15px/1.5 system-ui,sans-serif;color:var(--ink);background:var(--page);"
    "max-width:960px;margin:auto;padding:24px 16px}"
    "h1{font-size:24px;margin:0}h2{font-size:17px;margin:0 0 6px}h2 small{font-weight:400}"
    "section{padding-top:26px;min-width:0;break-inside:avoid}"
    "small,th,summary,.legend{color:var(--soft)}summary{cursor:pointer}"

    /* The verdict and the headline figures. */
    "header{border-left:6px solid var(--tone);padding:2px 16px;overflow-wrap:anywhere}"
    "header p{margin:6px 0}.advice{font-size:14px;color:var(--soft)}"
    "#verdict{color:var(--tone)}.verified{--tone:var(--good)}.unproven{--tone:var(--warn)}"
    ".rejected{--tone:var(--bad)}"
    ".cards{display:grid;grid-template-columns:repeat(auto-fit,minmax(150px,1fr));gap:12px;"
    "margin-top:20px}.cards div{background:var(--card);border-radius:8px;padding:10px 14px}"
    ".cards b{display:block;font-size:24px}"

    /* Side by side where there is room. */
    ".pair{display:grid;grid-template-columns:repeat(auto-fit,minmax(min(380px,100%),1fr));"
    "column-gap:36px}.facts{columns:260px;column-gap:36px}"

    ".scroll{overflow-x:auto}table{border-collapse:collapse;width:100%;font-size:14px}"
    "td,th{text-align:left;padding:4px 12px 4px 0;border-bottom:1px solid var(--line);"
    "font-variant-numeric:tabular-nums;vertical-align:top}th{font-weight:500}"
    ".prose{overflow-wrap:anywhere;min-width:7em}.members th{width:7em}"
    "#hashes td{font-family:monospace}.bar{height:10px;margin-top:6px;background:var(--blue)}"

    /* Charts. */
    "svg{width:100%;max-width:520px;display:block}text{font-size:12px;fill:var(--soft)}"
    ".grid{stroke:var(--line)}.limit{stroke:var(--soft);stroke-dasharray:5 4}"
    ".whisker{stroke:var(--soft)}circle,rect{fill:var(--c)}"
    ".chosen{--c:var(--good)}.within{--c:var(--blue)}.over{--c:var(--bad)}"
    ".legend{margin:0;font-size:13px}.legend i{display:inline-block;width:10px;height:10px;"
    "border-radius:5px;margin:0 5px 0 14px;background:var(--c)}"
    ".c0{--c:#8b949e}.c1{--c:var(--blue)}.c2{--c:#e08a1e}.c3{--c:#2aa198}.c4{--c:#a05cc8}"
    ".c5{--c:#d1547a}";

void kiln_html_open_page(kiln_buffer *html)
{
    kiln_buffer_printf(html, "%s<style>%s</style>\n", head, style);
}
