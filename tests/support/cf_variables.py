"""Random CF variables, each with the values that netCDF4, cftime or xarray reads from it."""

import base64
import struct
from dataclasses import dataclass, field

import cftime
import netCDF4
import numpy as np
import xarray as xr
import zarr

ROWS = 6
NOT_A_TIME = np.iinfo("i8").min
CALENDARS = [None, None, None, "standard", "gregorian", "Gregorian", "proleptic_gregorian"]
CALENDARS += ["noleap", "365_day", "360_day", "all_leap", "julian", "NOLEAP"]
UNITS = ["days", "days", "Days", "day", "hours", "hour", "HOURS", "minutes", "seconds", "second"]
UNITS += ["milliseconds", "d", "h", "hrs", "min", "s", "sec"]
PLAIN_DAYS = ["{y:04}-{m:02}-{d:02}", "{y}-{m}-{d}"]
ODD_DAYS = ["{y:04}/{m:02}/{d:02}", "{y:04}.{m:02}.{d:02}", "{y:04}{m:02}{d:02}", "{y:04}-{m:02}"]
ODD_DAYS += ["{d:02}-{m:02}-{y:04}", "{m}/{d}/{y:04}", "{d}.{m}.{y:04}", "{y:04}", "{y:04}{m:02}"]
ODD_DAYS += ["{d} {b} {y:04}", "{b} {d}, {y:04}", "{y:04} {m:02} {d:02}", "{y:04}-{m:02}{d}"]
PLAIN_CLOCKS = ["", " {h:02}:{n:02}:{s:02}", "T{h:02}:{n:02}:{s:02}", " {h}:{n:02}:{s:02}.5"]
ODD_CLOCKS = [" {h}", " {h:02}", "T{h:02}{n:02}", "{h:02}", "{h:02}{n:02}", " {h}:{n:02} PM"]
ODD_CLOCKS += ["_{h:02}:{n:02}:{s:02}", "-{h:02}:{n:02}", " {h:02}:{n:02}.5", "  {h:02}:{n:02}"]
PLAIN_ZONES = ["", "", "Z", " UTC", "+00:00", " -06:00", "+0530"]
ODD_ZONES = [" utc", " GMT", " 0:00", " 6:00", " -6", " +5:30", " UTC+3", " EST", " 00", " "]
MONTHS = ["Jan", "February", "MAR", "Apr", "may", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]


@dataclass
class Variable:
    """Stored values with their CF attributes, and what they mean."""

    stored: np.ndarray
    attrs: dict = field(default_factory=dict)
    fill: object = None
    meaning: np.ndarray | None = None  # None if only xarray's reading of the source can tell
    missing: np.ndarray | None = None
    may_stay_numbers: bool = False
    masked_by_stock_xarray: bool = True

    def write(self, group, name):
        dims = ["sample", f"{name}_characters"][: self.stored.ndim]
        dtype = str if self.stored.dtype.hasobject else self.stored.dtype
        layout = {"shape": self.stored.shape, "dtype": dtype, "chunks": (4, 2)[: len(dims)]}
        if group.metadata.zarr_format == 2:
            attrs = {"_ARRAY_DIMENSIONS": dims, **self.attrs}
            array = group.create_array(name, fill_value=self.fill, attributes=attrs, **layout)
        else:
            attrs = self.attrs | ({} if self.fill is None else {"_FillValue": self._fill_in_v3()})
            array = group.create_array(name, dimension_names=dims, attributes=attrs, **layout)
        array.with_config({"write_empty_chunks": True})[...] = self.stored

    def _fill_in_v3(self):
        if self.stored.dtype.kind == "f":
            return base64.b64encode(struct.pack("<d", self.fill)).decode()
        return base64.b64encode(self.fill).decode() if type(self.fill) is bytes else self.fill


def write_variables(path, variables, zarr_format):
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    for name, variable in variables.items():
        variable.write(group, name)
    return path


def random_variable(random):
    return random.choice([numbers] * 4 + [dates] * 5 + [text] * 2 + [durations, booleans])(random)


def numbers(random):
    dtype = np.dtype(random.choice(["i1", "u1", "i2", ">i2", "u2", "i4", "u4", "i8", "f4", "f8"]))
    if dtype.kind == "f":
        pool = [0, 1.5, -999.9, 1e20, 0.1, -1, np.nan, np.inf]
    else:
        ends = np.iinfo(dtype)
        pool = [0, 1, 7, 100, ends.max - 3, ends.max // 2 + 9, ends.min + 4 * (ends.min < 0)]
        pool += [-1, -2] if dtype.kind == "i" else [255]
    variable = Variable(np.array(random.choices(pool, k=ROWS), dtype))
    attrs, masks = variable.attrs, random.sample(pool, random.choice([0, 0, 1, 2]))
    if random.random() < 0.6:
        variable.fill = random.choice(pool)
    if finite_masks := [mask for mask in masks if mask != np.inf]:
        listed = len(finite_masks) > 1 or random.random() < 0.3
        attrs["missing_value"] = finite_masks if listed else finite_masks[0]
    if dtype.kind != "f" and dtype.itemsize < 8 and random.random() < 0.4:
        attrs["_Unsigned"] = random.choice(["true", "True", "false", "false"])
    for name in ("scale_factor", "add_offset"):
        if random.random() < 0.35 and dtype != "i8":
            attrs[name] = random.choice([0.5, 0.013, float(np.float32(0.1)), -2.0, 2, 1, [0.25]])
    variable.meaning = _by_netcdf4(variable)
    return variable


def _by_netcdf4(variable):
    dtype, attrs = variable.stored.dtype.newbyteorder("="), variable.attrs
    # netCDF4 knows _Unsigned in one direction only.
    held = (
        f"i{dtype.itemsize}" if dtype.kind == "u" and attrs.get("_Unsigned") == "false" else dtype
    )

    def typed(values):
        return np.array(values, dtype).view(held)

    with netCDF4.Dataset("memory", "w", diskless=True) as file:
        file.createDimension("sample", ROWS)
        fill = False if variable.fill is None else typed(variable.fill)
        array = file.createVariable("v", held, ("sample",), fill_value=fill)
        array[:] = typed(variable.stored)
        for name, value in attrs.items():
            convert = {"missing_value": typed, "_Unsigned": str}.get(name, np.float64)
            array.setncattr(name, convert(value))
        return array[:].astype("f8").filled(np.nan)


def _counts(random, attrs):
    dtype = np.dtype(random.choice(["i2", "i4", "u4", "i8", "i8", "f4", "f8", "f8"]))
    pool = [0, 1, 59, 365, 1000, 20000] + [-1, -400] * (dtype.kind != "u")
    pool += [0.5, 59.25, 0.125] * (dtype.kind == "f")
    variable = Variable(np.array(random.choices(pool, k=ROWS), dtype), attrs)
    variable.missing = np.zeros(ROWS, bool)
    if random.random() < 0.3:
        mark = random.choice([9999, {"f": np.nan}.get(dtype.kind, 9999)])
        variable.missing[random.randrange(ROWS)] = True
        if dtype == "i8" and random.random() < 0.5:
            mark = NOT_A_TIME
        elif mark == 9999 and random.random() < 0.4:
            attrs["missing_value"] = mark
        else:
            variable.fill = mark
        variable.stored[variable.missing] = mark
    return variable


def dates(random):
    odd = random.random() < 0.6
    day, clock, zone = (
        random.choice(plain + others * odd)
        for plain, others in [
            (PLAIN_DAYS, ODD_DAYS),
            (PLAIN_CLOCKS, ODD_CLOCKS),
            (PLAIN_ZONES, ODD_ZONES),
        ]
    )
    year, month = random.choice([1, 850, 1600, 1900, 1970, 1970, 2020, 2020]), random.randint(1, 12)
    fields = {"y": year, "m": month, "b": MONTHS[month - 1], "d": random.choice([1, month, 15, 28])}
    fields |= {
        "h": random.choice([0, 6, 11]),
        "n": random.choice([0, 30]),
        "s": random.choice([0, 7]),
    }
    epoch = (day + clock + zone * bool(clock or odd)).format(**fields)
    attrs = {"units": f"{random.choice(UNITS)} since {epoch}"}
    if calendar := random.choice(CALENDARS):
        attrs["calendar"] = calendar
    variable = _counts(random, attrs)
    if random.random() < 0.15 and NOT_A_TIME not in variable.stored.tolist():
        attrs["scale_factor"] = 0.5
    counts = np.where(variable.missing, 0, variable.stored) * attrs.get("scale_factor", 1)
    variable.may_stay_numbers = odd
    if not odd:
        variable.meaning = cftime.num2date(
            counts.astype("f8"), attrs["units"], calendar or "standard"
        )
        return variable
    labels = {name: attrs[name] for name in ("units", "calendar") if name in attrs}
    if zone in (" utc", " GMT", " 0:00", " 00", "Z") and clock:  # pandas stumbles over these
        labels["units"] = labels["units"].removesuffix(zone)
    labels["units"] = labels["units"].replace("_", " ")
    try:
        variable.meaning = xr.decode_cf(xr.Dataset({"v": ("x", counts, labels)})).v.values
    except ValueError:
        variable.meaning = None
    return variable


def durations(random):
    units = random.choice(["days", "hours", "minutes", "seconds", "milliseconds"])
    resolution = random.choice(["s", "ms", "us", "ns"])
    variable = _counts(random, {"units": units, "dtype": f"timedelta64[{resolution}]"})
    code = {"days": "D", "milliseconds": "ms"}.get(units, units[0])
    eighths = (np.where(variable.missing, 0, variable.stored).astype("f8") * 8).astype("i8")
    variable.meaning = eighths * (np.timedelta64(1, code).astype("m8[ns]") // 8)
    return variable


def booleans(random):
    stored = np.array(random.choices([0, 1], k=ROWS), "i1")
    return Variable(stored, {"dtype": "bool"}, random.choice([None, 0, -1]), stored.astype(bool))


def text(random):
    words = np.array(random.choices(["a", "Mäle", "two ", "NA", "a b c"], k=ROWS), object)
    kind = random.choice(["U", "variable", "bytes", "characters"])
    variable = Variable(words.astype("U6") if kind == "U" else words, meaning=words)
    if kind in ("bytes", "characters"):
        encoding = random.choice(["utf-8", "UTF-8", "latin-1", None])
        variable.stored = np.array([word.encode(encoding or "latin-1") for word in words], "S6")
        if encoding:
            variable.attrs["_Encoding"] = encoding
        else:
            variable.meaning = variable.stored.astype(object)
        if kind == "characters":
            variable.stored = variable.stored.view("S1").reshape(ROWS, 6)
    if "_Encoding" not in variable.attrs and random.random() < 0.5:
        variable.fill = b"a" if variable.stored.dtype.kind == "S" else "a"
        variable.missing = words == "a"
        variable.masked_by_stock_xarray = variable.stored.dtype.kind != "S"
    return variable
