const [WIDTH, LABEL_WIDTH, VALUE_WIDTH, ROW_HEIGHT, TOP] = [720, 200, 60, 26, 56];
const [FASTER, SLOWER, INK] = ["#2a7f62", "#c4622d", "#222"];

/** An SVG with a bar for each workload: Holdfast's rate over that of nats-server as it comes. */
export function ratioChart(results) {
  const ratios = [...results].map(([name, [own, peer]]) => ({ name, ratio: own / peer }));
  const unit = (WIDTH - LABEL_WIDTH - VALUE_WIDTH) / Math.max(1, ...ratios.map(({ ratio }) => ratio));
  const bottom = TOP + ratios.length * ROW_HEIGHT;
  const parity = Math.round(LABEL_WIDTH + unit);
  const bars = ratios.map(({ name, ratio }, row) => {
    const [y, length] = [TOP + row * ROW_HEIGHT, Math.round(ratio * unit)];
    return `<text x="${LABEL_WIDTH - 8}" y="${y + 14}" text-anchor="end">${name}</text>
<rect x="${LABEL_WIDTH}" y="${y}" width="${length}" height="19" fill="${ratio >= 1 ? FASTER : SLOWER}"/>
<text x="${WIDTH - 12}" y="${y + 14}" text-anchor="end">${ratio.toFixed(2)}×</text>`;
  });
  const title = "Holdfast, syncing before every ack, as a multiple of nats-server, not syncing";
  return `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${bottom + 8}" font-family="sans-serif" font-size="13" fill="${INK}">
<title>${title}</title>
<rect width="100%" height="100%" fill="#fff"/>
<text x="12" y="22" font-size="15" font-weight="bold">${title}</text>
${bars.join("\n")}
<line x1="${parity}" y1="${TOP - 6}" x2="${parity}" y2="${bottom}" stroke="${INK}" stroke-dasharray="4 3"/>
<text x="${parity}" y="${TOP - 11}" text-anchor="middle">nats-server</text>
</svg>
`;
}
