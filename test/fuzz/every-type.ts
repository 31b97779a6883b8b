/** Documents as people paste them. Together they hold every BSON type, in both syntaxes. */
export const pasted = [
  '{_id: 1, a: "text", b: [1.5, -0, null, true], c: {d: /a+/i}}',
  '{_id: ObjectId("0123456789abcdef01234567"), at: ISODate("2026-12-30T10:00:00.5+01:00"), d: new Date(5)}',
  "{_id: NumberLong('9007199254740993'), n: NumberDecimal('1.10'), i: NumberInt(3), t: Timestamp({t: 1, i: 2})}",
  '{_id: UUID("01234567-89ab-cdef-0123-456789abcdef"), b: BinData(2, "AAEC"), k: MinKey(), l: MaxKey} // note',
  '{"_id": {"a": [{"$numberDecimal": "1E+3"}, {"$numberDouble": "NaN"}, {"$symbol": "s"}, {"$undefined": true}]}}',
  '{"_id": {"$date": {"$numberLong": "-1"}}, "r": {"$regularExpression": {"pattern": "a", "options": "i"}}}',
  '{"_id": {"$code": "f()", "$scope": {"x": 1}}, "c": {"$code": "g"}, "t": {"$timestamp": {"t": 1, "i": 2}}}',
  '{"_id": {"$dbPointer": {"$ref": "c", "$id": {"$oid": "0123456789abcdef01234567"}}}}',
  '[{"_id": {"$binary": {"base64": "AAEC", "subType": "00"}}}, {"_id": "é\\n", "r": DBRef("c", 1)}]\n{_id: `x`,}',
];
