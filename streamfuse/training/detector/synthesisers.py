"""The synthesisers that a detector recipe can name."""

from collections.abc import Callable

from numpy.random import Generator

from streamfuse.conventions import Array
from streamfuse.training.augmentation import objects, synthesis, tones, voices

SYNTHESISERS: dict[str, Callable[[Generator], Array]] = {
    "ahem": voices.synthesise_ahem,
    "air_horn_siren": objects.synthesise_air_horn_siren,
    "barks": voices.synthesise_barks,
    "beeps": synthesis.synthesise_beeps,
    "birdsong": voices.synthesise_birdsong,
    "burglar_alarm": synthesis.synthesise_siren,
    "claps": synthesis.synthesise_claps,
    "clicks": tones.synthesise_clicks,
    "door_buzzer": objects.synthesise_door_buzzer,
    "door_chime": objects.synthesise_door_chime,
    "door_ringer": objects.synthesise_door_ringer,
    "drawn_sneeze": voices.synthesise_drawn_sneeze,
    "heels": objects.synthesise_heels,
    "howl": voices.synthesise_howl,
    "hum": objects.synthesise_hum,
    "jingle": synthesis.synthesise_jingle,
    "knocks": synthesis.synthesise_knocks,
    "laugh": voices.synthesise_laugh,
    "melody": tones.synthesise_melody,
    "meows": voices.synthesise_meows,
    "patter": objects.synthesise_patter,
    "running_water": objects.synthesise_running_water,
    "rustle": synthesis.synthesise_rustle,
    "shatter": objects.synthesise_shatter,
    "singing": voices.synthesise_singing,
    "small_chimes": objects.synthesise_small_chimes,
    "sneeze": voices.synthesise_sneeze,
    "snore": voices.synthesise_snore,
    "sounder": objects.synthesise_sounder,
    "splashing": objects.synthesise_splashing,
    "telephone": tones.synthesise_telephone,
    "throat_clearing": voices.synthesise_throat_clearing,
    "thud": synthesis.synthesise_thud,
    "two_tone_alarm": objects.synthesise_two_tone_alarm,
    "vehicle_siren": objects.synthesise_vehicle_siren,
    "warbling_sounder": objects.synthesise_warbling_sounder,
    "whoop": objects.synthesise_whoop,
    "wind_chimes": objects.synthesise_wind_chimes,
    "yowl": voices.synthesise_yowl,
}
