// A worker's timers keep time in a background tab, where the page's may wait a minute.

onmessage = ({ data, ports }) => setTimeout(() => ports[0].postMessage(null), data);
