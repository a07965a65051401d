// Formats times and durations in the browser's locale and time zone.

const HOUR_MS = 3600e3;
const TIME_FORMAT = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const DATE_TIME_FORMAT = new Intl.DateTimeFormat(undefined, {
  dateStyle: "medium",
  timeStyle: "medium",
});

// The local date and time with no offset, as date and time fields take it.
export function toLocalIso(time) {
  const date = new Date(time);
  return new Date(date - date.getTimezoneOffset() * 60e3).toISOString().slice(0, 19);
}

function formatUtcOffset(date) {
  const offsetMinutes = -date.getTimezoneOffset();
  const digits = new Date(Math.abs(offsetMinutes) * 60e3).toISOString().slice(11, 16);
  return `${offsetMinutes < 0 ? "-" : "+"}${digits}`;
}

export const toOffsetIso = (time) =>
  toLocalIso(time).slice(0, 16) + formatUtcOffset(new Date(time));

// Empty, unless the local time occurs twice because the clocks go back.
export function formatOffsetIfAmbiguous(time) {
  const date = new Date(time);
  const isAmbiguous = [-HOUR_MS, -HOUR_MS / 2, HOUR_MS / 2, HOUR_MS].some((shiftMs) => {
    const shifted = new Date(+date + shiftMs);
    return (shifted.getTimezoneOffset() - date.getTimezoneOffset()) * 60e3 === shiftMs;
  });
  return isAmbiguous ? ` UTC${formatUtcOffset(date)}` : "";
}

export const formatDateTime = (time) =>
  DATE_TIME_FORMAT.format(new Date(time)) + formatOffsetIfAmbiguous(time);

// Omits the date if it is today's.
export function formatTime(time) {
  const date = new Date(time);
  if (date.toDateString() !== new Date().toDateString()) return formatDateTime(time);
  return TIME_FORMAT.format(date) + formatOffsetIfAmbiguous(time);
}

export function formatDuration(durationS) {
  if (durationS < 10) return `${+durationS.toFixed(1)} s`;
  const isOverAnHour = Math.round(durationS) >= 3600;
  const count = Math.round(isOverAnHour ? durationS / 60 : durationS);
  const [majorUnit, minorUnit] = isOverAnHour ? ["h", "min"] : ["min", "s"];
  const [major, minor] = [Math.floor(count / 60), count % 60];
  const parts = [
    major && `${major.toLocaleString()} ${majorUnit}`,
    minor && `${minor} ${minorUnit}`,
  ];
  return parts.filter(Boolean).join(" ");
}
