// Text from the user or the server only ever enters the page as text nodes.

const WORD = /[\p{L}\p{N}][\p{L}\p{M}\p{N}]*(?:['’.,:-][\p{L}\p{N}][\p{L}\p{M}\p{N}]*)*/gu;
const TRACE_STEPS = 8;

const $ = (id) => document.getElementById(id);
const wordsOf = (text) => [...text.matchAll(WORD)];
const fold = ([word]) => word.toLowerCase();
const isLlm = () => $("engine").value === "llm-paraphrase";

/** In lower case. */
const protectedWords = new Set();
let info = null;
let running = new AbortController();

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

// Requests

/** The reply's JSON. Waits while a model loads, and throws the server's message for any other error. */
async function call(route, body, signal) {
  const key = $("key").value.trim();
  if (/[^!-~]/.test(key)) throw new Error("An API key holds only visible ASCII characters.");
  const headers = { "content-type": "application/json", ...(key && { authorization: `Bearer ${key}` }) };
  for (;;) {
    const reply = await fetch(route, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal })
      .catch(() => { throw new Error("The server cannot be reached."); });
    const json = await reply.json().catch(() => null);
    if (reply.ok && json) return json;
    if (reply.status === 401) {
      $("key-field").hidden = false;
      $("key").focus();
      throw new Error(key ? "That API key is wrong." : "This server needs an API key.");
    }
    if (json?.error?.code !== "loading") throw new Error(json?.error?.message ?? `The server answered ${reply.status}.`);
    $("status").textContent = `Waiting: ${json.error.message.replace(/; try again.*/, "")}…`;
    await new Promise((resume) => setTimeout(resume, 1000 * (Number(reply.headers.get("retry-after")) || 2)));
  }
}

function requestBody() {
  const text = $("text").value;
  const body = { text, n: Number($("n").value) };
  const keywords = new Map(wordsOf(text).filter((word) => protectedWords.has(fold(word))).map((word) => [fold(word), word[0]]));
  if (keywords.size) body.keywords = [...keywords.values()];
  if (isLlm()) return { ...body, template: $("template").value || undefined, preset: $("preset").value };
  if (Number($("diversity").value) !== Number($("diversity").dataset.usual)) body.diversity = Number($("diversity").value);
  if ($("seed").value) body.seed = Number($("seed").value);
  return body;
}

/** Runs `work` in place of what was running, and shows its error if it has one. */
async function run(work) {
  running.abort();
  const { signal } = (running = new AbortController());
  $("error").textContent = "";
  try {
    if (!info) showInfo(await call("info", undefined, signal));
    await work?.(signal);
  } catch (error) {
    if (signal.aborted) return;
    $("status").textContent = "";
    $("error").textContent = error.message;
  }
}

async function paraphrase(signal) {
  const started = performance.now();
  $("status").textContent = "Working…";
  $("trace-panel").hidden = true;
  for (const list of ["results", "notes"]) $(list).replaceChildren();
  const reply = await call($("engine").value, requestBody(), signal);
  const [{ text, paraphrases, notes }] = reply.results;
  $("results").replaceChildren(...paraphrases.map((one) => element("li", marked(text, one.text), scores(one))));
  $("notes").replaceChildren(...notes.map((note) => element("li", `Note: ${note.message}`)));
  const how = reply.preset ? [reply.template, reply.preset].filter(Boolean).join(", ") : `seed ${reply.seed}`;
  const seconds = ((performance.now() - started) / 1000).toFixed(1);
  $("status").textContent = `${paraphrases.length} found in ${seconds} s by ${reply.model} (${how})`;
  $("status").scrollIntoView({ block: "nearest" });
}

async function watch(signal) {
  $("status").textContent = "Working…";
  const reply = await call("paraphrase", { ...requestBody(), n: 1, raw: true, trace: true, steps: TRACE_STEPS }, signal);
  const [{ text, paraphrases, notes }] = reply.results;
  const trace = paraphrases[0]?.trace ?? [];
  if (!trace.length) throw new Error(notes[0]?.message ?? "There is nothing to denoise in this text.");
  $("trace").replaceChildren(...trace.map((step, at) => {
    const row = element("li", element("small", `σ ${step.sigma.toFixed(1)}`), marked(trace[at - 1]?.text ?? text, step.text));
    row.style.setProperty("--step", at);
    return row;
  }));
  $("trace-panel").hidden = false;
  $("status").textContent = `Traced with seed ${reply.seed}. Each step marks what it changed.`;
  $("trace-panel").scrollIntoView({ block: "nearest" });
}

// What is shown

/** A paragraph of `text`, in which the words outside its longest common subsequence with `source` are marked. */
function marked(source, text) {
  const words = wordsOf(text);
  const [olds, news] = [wordsOf(source).map(fold), words.map(fold)];
  const common = Array.from({ length: olds.length + 1 }, () => new Uint16Array(news.length + 1));
  for (let i = olds.length - 1; i >= 0; i--) {
    for (let j = news.length - 1; j >= 0; j--) {
      common[i][j] = olds[i] === news[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  const paragraph = element("p");
  let [i, copied] = [0, 0];
  words.forEach(({ 0: word, index }, j) => {
    while (i < olds.length && olds[i] !== news[j] && common[i + 1][j] >= common[i][j + 1]) i++;
    if (olds[i] === news[j]) {
      i++;
    } else {
      paragraph.append(text.slice(copied, index), element("mark", word));
      copied = index + word.length;
    }
  });
  paragraph.append(text.slice(copied));
  return paragraph;
}

function scores({ meaning, edit_distance, jaccard_distance }) {
  const named = [["meaning", meaning], ["edit distance", edit_distance], ["Jaccard distance", jaccard_distance]];
  return element("small", named.map(([name, value]) => `${name} ${value.toFixed(2)}`).join(" · "));
}

function showWords() {
  const distinct = new Map(wordsOf($("text").value).map((word) => [fold(word), word[0]]));
  $("words").replaceChildren(...[...distinct].map(([folded, word]) => {
    const button = Object.assign(element("button", word), { type: "button" });
    button.setAttribute("aria-pressed", protectedWords.has(folded));
    button.onclick = () => {
      if (!protectedWords.delete(folded)) protectedWords.add(folded);
      button.setAttribute("aria-pressed", protectedWords.has(folded));
      showSettings();
    };
    return button;
  }));
}

function showInfo(served) {
  info = served;
  const { version, device, models: [model], llm } = info;
  $("about").textContent = `Version ${version} on ${device} ·`;
  $("diversity").value = model.defaults.diversity;
  $("diversity").dataset.usual = $("diversity").value;
  Object.assign($("llm"), { disabled: !llm, textContent: llm ? "LLM" : "LLM (switched off)" });
  const offer = (id, names, usual) => $(id).replaceChildren(...names.map((name) => new Option(name, name, false, name === usual)));
  if (llm) {
    offer("template", llm.templates, llm.defaults.template);
    offer("preset", Object.keys(llm.presets), llm.defaults.preset);
  }
  showSettings();
}

function showSettings() {
  for (const id of ["diversity-field", "seed-field", "watch"]) $(id).hidden = isLlm();
  for (const id of ["template", "preset"]) $(`${id}-field`).hidden = !isLlm() || !$(id).length;
  $("diversity-value").textContent = Number($("diversity").value).toFixed(2);
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const url = new URL($("engine").value, location.origin + location.pathname).href;
  // The key itself stays out of the clipboard.
  const key = $("key-field").hidden ? [] : ['-H "Authorization: Bearer $PARAPHRASED_API_KEY"'];
  $("curl").textContent = [`curl ${quoted(url)}`, ...key, `-d ${quoted(JSON.stringify(requestBody()))}`].join(" \\\n  ");
  $("copy").textContent = "Copy";
}

// Events

$("form").oninput = showSettings;
$("text").oninput = showWords;
$("key").onchange = () => run();
$("form").onsubmit = (event) => {
  event.preventDefault();
  run(event.submitter === $("watch") ? watch : paraphrase);
};
$("text").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("form").requestSubmit();
};
$("copy").onclick = async () => {
  try {
    await navigator.clipboard.writeText($("curl").textContent);
    $("copy").textContent = "Copied";
  } catch {
    // A page that another machine serves over plain HTTP has no clipboard.
    getSelection().selectAllChildren($("curl"));
    $("copy").textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
};

showWords();
run().then(showSettings);
