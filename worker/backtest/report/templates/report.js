const style = getComputedStyle(document.body);
const axis = { gridcolor: "#eceff4", zeroline: false, automargin: true, title: { standoff: 10, font: { size: 13 } } };
const template = {
  layout: {
    font: { family: style.fontFamily, size: 12.5, color: style.getPropertyValue("--soft") },
    margin: { t: 10, r: 10, b: 30, l: 62 },
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1.01, yanchor: "bottom", traceorder: "normal" },
    xaxis: axis,
    yaxis: axis,
    bargap: 0.15,
  },
};
const charts = JSON.parse(document.getElementById("charts").textContent);
const drawn = Object.entries(charts).map(([name, { data, layout }]) =>
  Plotly.newPlot(`chart-${name}`, data, { ...layout, template }, { displayModeBar: false, responsive: true }),
);
Promise.all(drawn).then(() => document.body.classList.add("drawn"));
