// A ranking is a piece of text such as "31=524": clip numbers best first, with = between equals.
// Taps and keys edit that text, and everything on screen is worked out from it.

export const CANT_TELL = "?";

/**
 * `groups` are the clips named so far, best first. When only one is missing it must be last,
 * and is `implied`. `order` is what would be sent: undefined until complete, null for can't tell.
 */
export function parse(text, clips) {
  const parsed = { groups: [], implied: null, tying: false, order: undefined, error: "" };
  if (text.trim() === CANT_TELL) return { ...parsed, order: null };
  const { groups } = parsed;
  const missing = new Set(Array.from({ length: clips }, (_, index) => index + 1));
  for (const sign of text.replace(/[\s,>]/g, "")) {
    const clip = Number(sign);
    if (sign === "=") {
      parsed.tying = groups.length > 0 && missing.size > 0;
    } else if (missing.delete(clip)) {
      if (parsed.tying) groups.at(-1).push(clip);
      else groups.push([clip]);
      parsed.tying = false;
    } else {
      const isRepeat = clip >= 1 && clip <= clips;
      const error = isRepeat ? `Clip ${clip} is there twice.` : `Use 1 to ${clips}, and = for a tie.`;
      return { ...parsed, error };
    }
  }
  if (missing.size === 1 && !parsed.tying) [parsed.implied] = missing;
  if (missing.size === 0) parsed.order = groups;
  else if (parsed.implied) parsed.order = [...groups, [parsed.implied]];
  return parsed;
}

export function format(groups) {
  return groups
    .filter((group) => group.length)
    .map((group) => group.join("="))
    .join("");
}

/** Adds the clip as the next best, or takes it out if it is there. */
export function toggleClip(text, clips, clip) {
  const { groups, tying } = parse(text, clips);
  if (!groups.flat().includes(clip)) return format(groups) + (tying ? "=" : "") + clip;
  return format(groups.map((group) => group.filter((other) => other !== clip)));
}

/** Makes the next clip equal to the last; or, if none is left, the last equal to the one before. */
export function toggleTie(text, clips) {
  const { groups, tying } = parse(text, clips);
  if (!groups.length) return text;
  if (groups.flat().length < clips) return format(groups) + (tying ? "" : "=");
  return toggleLastTie(text, clips);
}

/** Makes the last two that were named equal, or unequal if they are. */
export function toggleLastTie(text, clips) {
  const whole = format(parse(text, clips).groups);
  return whole.slice(0, -1).replace(/=$|$/, (tie) => (tie ? "" : "=")) + whole.at(-1);
}

const ORDINALS = ["1st", "2nd", "3rd", "4th", "5th", "6th", "7th", "8th"];

/** Each named clip's place in words, such as "2nd" or "=3rd". */
export function placeNames(groups) {
  const names = new Map();
  for (const group of groups) {
    const name = (group.length > 1 ? "=" : "") + ORDINALS[names.size];
    for (const clip of group) names.set(clip, name);
  }
  return names;
}
