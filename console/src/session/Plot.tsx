import { type ReactNode, useEffect, useRef, useState } from "react";
import uPlot from "uplot";
import "uplot/dist/uPlot.min.css";
import { useStore } from "../app/store";
import { styleValue, theme } from "../app/theme";
import { clock } from "../text/Time";

interface Props {
  title: string;
  /** In Unix seconds. */
  times: number[];
  series: Record<string, (number | null)[]>;
  format: (value: number) => string;
  /** The axis reaches at least this high. */
  least: number;
}

const height = 170;

/** The caption gives in words the values under the pointer, or else the latest. */
export function Plot({ title, times, series, format, least }: Props): ReactNode {
  const frame = useRef<HTMLDivElement>(null);
  const [plot, setPlot] = useState<uPlot>();
  const [pointed, setPointed] = useState<number | null>();
  const lines = Object.keys(series).length;
  const colours = useStore(theme);

  // biome-ignore lint/correctness/useExhaustiveDependencies: a canvas must be drawn again in a new theme's colours
  useEffect(() => {
    const parent = frame.current as HTMLElement;
    const rule = { stroke: styleValue("line"), width: 1 };
    const axis = { stroke: styleValue("muted"), grid: rule, ticks: rule, font: `11px ${styleValue("sans")}` };
    const made = new uPlot(
      {
        width: parent.clientWidth,
        height,
        padding: [8, 24, 0, 0],
        legend: { show: false },
        cursor: { y: false, drag: { x: false } },
        hooks: { setCursor: [({ cursor }) => setPointed(cursor.idx)] },
        scales: {
          x: { range: (_, first, last) => [Math.min(first, last - 60), last] },
          y: { range: (_, __, most) => [0, Math.max(most * 1.1, least)] },
        },
        axes: [
          { ...axis, size: 28, space: 90, values: (_, ticks) => ticks.map((tick) => clock.format(tick * 1000)) },
          {
            ...axis,
            size: 76,
            splits: (_, __, ___, most) => [0, most / 2, most],
            values: (_, ticks) => ticks.map((tick) => format(tick)),
          },
        ],
        series: [
          {},
          ...Array.from({ length: lines }, (_, i) => ({
            stroke: styleValue(`series-${i}`),
            width: 2,
            points: { show: false },
          })),
        ],
      },
      undefined,
      parent,
    );
    const resizes = new ResizeObserver(() => made.setSize({ width: parent.clientWidth, height }));
    resizes.observe(parent);
    setPlot(made);
    return () => {
      resizes.disconnect();
      made.destroy();
    };
  }, [lines, format, least, colours]);
  useEffect(() => plot?.setData([times, ...Object.values(series)]), [plot, times, series]);

  return (
    <figure className="card padded">
      <figcaption className="about">
        <strong>{title}</strong>
        {Object.entries(series).map(([name, values], i) => {
          const value = values.at(pointed ?? -1) ?? null;
          return (
            <span key={name} className={`series series-${i}`}>
              {value === null ? "–" : format(value)} {name}
            </span>
          );
        })}
      </figcaption>
      <div ref={frame} aria-hidden />
    </figure>
  );
}
